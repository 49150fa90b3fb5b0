"""COCO: one JSON file a split, with boxes as x, y, width and height in pixels."""

from __future__ import annotations

import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from tfrecord_lite.detection.annotations.entries import Annotation, Entry, Export, Listing, Request
from tfrecord_lite.detection.annotations.layout import (
    SPLIT,
    Pictures,
    dataset_root,
    files_under,
    with_splits,
)
from tfrecord_lite.detection.annotations.problems import Invalid, shown, unreadable
from tfrecord_lite.detection.annotations.text import (
    MAX_LARGE_FILE_BYTES,
    claimed_size,
    flag,
    number,
    pixels,
    read_bytes,
    read_text,
)

PICTURE_FOLDER = "images"


def read(request: Request) -> Listing:
    listing = Listing(dataset_root(request.input))
    pictures = Pictures(listing.root, request.images)
    listing.files = _json_files(request.input) if request.input.is_dir() else [request.input]
    for file, split in with_splits(listing.files, listing.root, "COCO"):
        images, annotations, categories = _sections(file)
        names = _class_names(file, categories, annotations, listing)
        folders = pictures.folders_for(file, split)
        entries: dict[str, Entry] = {}
        for position, image in enumerate(images):
            key = _key(image.get("id"))
            entry = Entry(f"{file}, image {key or f'number {position}'}", split=split)
            entry.size = claimed_size(image.get("width"), image.get("height"))
            entry.source_id = _key(image.get("source_id")) or key
            listing.entries.append(entry)
            if entries.setdefault(key, entry) is not entry or not key:
                for sharer in (entry, entries[key]):
                    sharer.faults = ["it has no id of its own, so its objects cannot be told"]
            # LVIS gives only the address.
            name = image.get("file_name") or image.get("coco_url")
            try:
                if not isinstance(name, str):
                    raise Invalid("it has no file_name")
                entry.picture = pictures.find(name, folders, split)
            except Invalid as fault:
                entry.faults.append(str(fault))
        for position, annotation in enumerate(annotations):
            key = _key(annotation.get("image_id"))
            if key not in entries:
                fault_text = 'annotations have this image_id, but "images" has no such id'
                entries[key] = Entry(f"{file}, image {key or None}", faults=[fault_text])
                listing.entries.append(entries[key])
            place = f"annotation {_key(annotation.get('id')) or f'number {position}'}"
            try:
                entries[key].objects.append(_annotation(annotation, names, place))
            except Invalid as fault:
                entries[key].faults.append(f"{place}: {fault}")
    if request.input.is_dir():
        pictures.notice_unused(listing.entries, request.notices)
    return listing


def _json_files(folder: Path) -> list[Path]:
    """COCO's own download has captions and keypoints beside the instances, for the same images."""
    files = list(files_under(folder, (".json",), depth=2))
    for prefix in ("instances", "person_keypoints"):
        if preferred := [file for file in files if file.name.lower().startswith(prefix)]:
            return preferred
    return [
        file
        for file in files
        if SPLIT.fullmatch(file.stem)
        or re.search("annotation|coco", file.name, re.IGNORECASE)
        or b'"images"' in read_bytes(file, MAX_LARGE_FILE_BYTES)
    ]


def _sections(file: Path) -> list[list[dict[str, Any]]]:
    text = read_text(file, MAX_LARGE_FILE_BYTES)
    try:
        document = json.loads(text)
    except RecursionError:
        raise unreadable(file, "it is nested too deeply to be COCO") from None
    except ValueError as error:
        raise unreadable(file, f"it is not valid JSON: {error}") from None
    if not isinstance(document, dict) or "images" not in document:
        raise unreadable(
            file,
            'COCO annotations are an object with "images", "annotations" and "categories", '
            f"but this is {'a list, as results are' if isinstance(document, list) else 'not'}",
        )
    sections = {key: document.get(key) or [] for key in ("images", "annotations", "categories")}
    for key, section in sections.items():
        if not isinstance(section, list) or not all(isinstance(item, dict) for item in section):
            raise unreadable(file, f'"{key}" is not a list of objects')
    if "annotations" not in document and "image_info" not in file.name:
        raise unreadable(file, 'it has no "annotations". For no objects, give an empty list')
    return list(sections.values())


def _key(value: object) -> str:
    """Ids are numbers or text, and some files have 7 in one place and "7" or 7.0 in another."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, str | int | float) else ""


def _class_names(
    file: Path,
    categories: list[dict[str, Any]],
    annotations: list[dict[str, Any]],
    listing: Listing,
) -> dict[str, str]:
    used = {_key(annotation.get("category_id")) for annotation in annotations}
    parents = {_key(category.get("supercategory")) for category in categories[1:]}
    names: dict[str, str] = {}
    for category in categories:
        key, name = _key(category.get("id")), _key(category.get("name")).strip()
        if not key or not name:
            raise unreadable(file, f"the category {shown(key or name)} lacks an id or a name")
        if names.setdefault(key, name) != name:
            raise unreadable(file, f"category {key} is both {shown(names[key])} and {shown(name)}")
        # Roboflow starts with a category 0 that only groups the others.
        if key in used or key != "0" or name not in parents:
            listing.classes.append(name)
        if isinstance(points := category.get("keypoints"), list) and points:
            listing.keypoint_names[name] = [_key(point) for point in points]
    return names


def _annotation(given: dict[str, Any], names: dict[str, str], place: str) -> Annotation:
    category = given.get("category_id")
    if _key(category) not in names:
        raise Invalid(f'category_id {shown(category)} is not among the "categories"')
    box, points = given.get("bbox"), given.get("keypoints") or []
    if not isinstance(box, list) or len(box) != 4:
        raise Invalid(f"bbox is {shown(box)}, not [x, y, width, height]")
    if not isinstance(points, list) or len(points) % 3:
        raise Invalid("keypoints are not a list of x, y and visibility in turn")
    x, y, width, height = (number(value, "a bbox value") for value in box)
    return Annotation(
        names[_key(category)],
        (x, y, x + width, y + height),
        place,
        is_crowd=flag(given.get("iscrowd", 0), "iscrowd"),
        difficult=flag(given.get("difficult"), "difficult"),
        area=None if given.get("area") is None else number(given["area"], "area"),
        segmentation=given.get("segmentation") or None,
        keypoints=[number(value, "a keypoint") for value in points],
    )


def write(export: Export, truth: Export | None = None) -> None:
    """Predictions make a results file, with `truth` beside it to score them against."""
    if truth:
        with open(export.folder / "results.json", "w", encoding="ascii") as file:
            _write_list(file, _objects(export))
    export = truth or export
    categories = [
        {"id": label, "name": name, "supercategory": ""}
        | ({"keypoints": points, "skeleton": []} if points else {})
        for label, name in export.classes.items()
        for points in [export.keypoint_names.get(name)]
    ]
    with open(export.folder / "annotations.json", "w", encoding="ascii") as file:
        # pycocotools copies "info" when it loads results, and fails without it.
        file.write('{"info": {}, "licenses": [],\n"categories": ')
        _write_list(file, categories)
        file.write(',\n"images": ')
        _write_list(file, (_image(key, entry) for key, entry in _with_ids(export)))
        file.write(',\n"annotations": ')
        _write_list(file, ({"id": n} | item for n, item in enumerate(_objects(export), 1)))
        file.write("}\n")


def _write_list(file: IO[str], items: Iterable[dict[str, Any]]) -> None:
    file.write("[")
    for position, item in enumerate(items):
        file.write((",\n" if position else "\n") + json.dumps(item, allow_nan=False))
    file.write("\n]")


def _with_ids(export: Export) -> Iterator[tuple[int, Entry]]:
    """Ids do not depend on position, so that results match a truth that is in another order."""
    seen: Counter[int] = Counter()
    for entry in export.entries():
        text = entry.source_id or ""
        is_number = re.fullmatch("[0-9]{1,18}", text)
        key = int(text) if is_number else zlib.crc32(f"{text}/{entry.picture}".encode()) >> 1
        while key in seen:
            seen[key] += 1
            key = zlib.crc32(f"{key}/{seen[key]}".encode()) >> 1
        seen[key] = 0
        yield key, entry


def _image(key: int, entry: Entry) -> dict[str, Any]:
    assert entry.picture and entry.size
    width, height = entry.size
    image = {"id": key, "file_name": entry.picture.name, "width": width, "height": height}
    if entry.source_id not in (None, "", str(key)):
        image["source_id"] = entry.source_id
    return image


def _objects(export: Export) -> Iterator[dict[str, Any]]:
    for key, entry in _with_ids(export):
        for found in entry.objects:
            xmin, ymin, xmax, ymax = found.box
            box = [pixels(value) for value in (xmin, ymin, xmax - xmin, ymax - ymin)]
            item: dict[str, Any] = {"image_id": key, "category_id": found.label, "bbox": box}
            if export.is_predictions:
                item["score"] = 1.0 if found.score is None else found.score
            else:
                item["area"] = pixels(found.area or box[2] * box[3])
                item["iscrowd"] = int(bool(found.is_crowd))
            if found.difficult:
                item["difficult"] = 1
            if found.segmentation:
                item["segmentation"] = found.segmentation
            if found.keypoints:
                item["keypoints"] = [pixels(value) for value in found.keypoints]
                item["num_keypoints"] = sum(map(bool, found.keypoints[2::3]))
            yield item
