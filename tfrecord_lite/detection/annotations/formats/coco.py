"""COCO: one JSON file per split, with boxes as x, y, width and height in pixels."""

from __future__ import annotations

import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from tfrecord_lite.detection.annotations.annotation_files import (
    MAX_LARGE_FILE_BYTES,
    is_unset,
    parse_flag,
    parse_number,
    parse_score,
    parse_size,
    read_bytes,
    read_text,
    round_pixels,
)
from tfrecord_lite.detection.annotations.dataset_layout import (
    ImageFinder,
    dataset_root,
    reject_false_backgrounds,
    with_splits,
)
from tfrecord_lite.detection.annotations.entries import (
    Annotation,
    Entry,
    Listing,
    Request,
    resolve_duplicate_names,
)
from tfrecord_lite.detection.annotations.export import Export
from tfrecord_lite.detection.annotations.problems import Invalid, Notices, brief, file_error
from tfrecord_lite.errors import argument
from tfrecord_lite.storage.folders import files_under
from tfrecord_lite.storage.split_names import SPLIT

ANNOTATIONS_NAME, RESULTS_NAME = "annotations.json", "results.json"

_PACKED_FIELDS = {
    *("id", "image_id", "category_id", "bbox", "area", "iscrowd", "difficult", "score"),
    *("confidence", "segmentation", "keypoints", "num_keypoints"),
}
_NOT_STORED = "left out, since the records have no key for this COCO field"

_Objects = list[dict[str, Any]]


def read(request: Request) -> Listing:
    listing = Listing(dataset_root(request.input))
    finder = ImageFinder(listing.root, request)
    is_folder = request.input.is_dir()
    files = _json_files(request.input, request.notices) if is_folder else [request.input]
    for file, split in with_splits(files, listing.root, "COCO"):
        listing.entries += _read_split(file, split, request, listing, finder)
    finder.report_unused(listing.entries)
    return listing


def _json_files(folder: Path, notices: Notices) -> list[Path]:
    """COCO's own download has captions and keypoints beside the instances, for the same images."""
    files = list(files_under(folder, (".json",), depth=2))
    instances, keypoints = (
        [file for file in files if file.name.lower().startswith(prefix)]
        for prefix in ("instances", "person_keypoints")
    )
    if instances:
        notice = "left out in favour of the instances. To pack it, name it as the input"
        for file in keypoints:
            notices.add(notice, file)
    if instances or keypoints:
        return instances or keypoints
    return [
        file
        for file in files
        if SPLIT.fullmatch(file.stem)
        or re.search("annotation|coco", file.name, re.IGNORECASE)
        or b'"images"' in read_bytes(file, MAX_LARGE_FILE_BYTES)
    ]


def _read_split(
    file: Path, split: str | None, request: Request, listing: Listing, finder: ImageFinder
) -> list[Entry]:
    file, document, results = _load_with_results(file, request, listing)
    images, annotations, categories = _sections(file, document)
    names = _read_categories(file, categories, annotations + (results or []), request, listing)
    entries: list[Entry] = []
    by_id: dict[str, Entry] = {}
    for position, image in enumerate(images):
        key = _key(image.get("id"))
        entry = Entry(f"{file}, image {key or f'number {position}'}", split=_split(image) or split)
        entry.size = parse_size(image.get("width"), image.get("height"))
        entry.source_id = _key(image.get("source_id")) or key
        entries.append(entry)
        if by_id.setdefault(key, entry) is not entry or not key:
            for each in (entry, by_id[key]):
                each.faults = ["the image has no unique id, so its annotations cannot be matched"]
        # LVIS gives only the URL.
        name = image.get("file_name") or image.get("coco_url")
        if isinstance(name, str):
            entry.image = entry.attempt("", finder.find, name, file.parent, entry.split)
        else:
            entry.faults.append("it has no file_name")

    orphans = _add_objects(annotations, "annotation", by_id, names, file, request)
    reject_false_backgrounds([entry for entry in entries if not entry.objects], orphans)
    if results is not None:
        for entry in entries:
            entry.truth, entry.objects = entry.objects, []
        orphans += _add_objects(results, "result", by_id, names, file, request)
    return entries + orphans


def _split(image: dict[str, Any]) -> str | None:
    """The split that the image names. "subset" and "set" are also used for other things."""
    split, *others = (_key(image.get(key)).strip().lower() for key in ("split", "subset", "set"))
    return split or next(filter(SPLIT.fullmatch, others), None)


def _load(file: Path, listing: Listing) -> Any:
    listing.files.append(file)
    text = read_text(file, MAX_LARGE_FILE_BYTES)
    try:
        return json.loads(text)
    except RecursionError:
        raise file_error(file, "it is nested too deeply to be COCO") from None
    except ValueError as error:
        hint = ". For JSON Lines, use `pack jsonl`" if re.match(r"\{.*\}\n\{", text) else ""
        raise file_error(file, f"it is not valid JSON: {error}{hint}") from None


def _load_with_results(
    file: Path, request: Request, listing: Listing
) -> tuple[Path, Any, _Objects | None]:
    """The annotation file, its content, and for predictions the results that go with it."""
    document, beside = _load(file, listing), file.with_name(RESULTS_NAME)
    if document and _is_results(document):
        annotations = file.with_name(ANNOTATIONS_NAME)
        if not (request.predictions and annotations.is_file()):
            raise file_error(
                file,
                "this is a COCO results file, which names neither images nor classes. Copy the "
                f"annotations that it belongs to beside it as {ANNOTATIONS_NAME}, and give "
                f"{argument('predictions', True)}",
            )
        return annotations, _load(annotations, listing), document
    if file.name == ANNOTATIONS_NAME and beside.is_file():
        if not request.predictions:
            notice = f"left out. To pack these predictions, give {argument('predictions', True)}"
            request.notices.add(notice, beside)
        elif _is_results(results := _load(beside, listing)):
            return file, document, results
    return file, document, None


def _is_results(document: object) -> bool:
    return isinstance(document, list) and all(
        isinstance(item, dict) and "image_id" in item for item in document
    )


def _sections(file: Path, document: Any) -> list[_Objects]:
    if not isinstance(document, dict) or "images" not in document:
        found = "is a list" if isinstance(document, list) else 'has no "images"'
        raise file_error(
            file,
            'COCO annotations are an object with "images", "annotations" and "categories", '
            f"but this {found}. For another format, export it as COCO",
        )
    sections = {key: document.get(key) or [] for key in ("images", "annotations", "categories")}
    for key, section in sections.items():
        if not isinstance(section, list) or not all(isinstance(item, dict) for item in section):
            raise file_error(file, f'"{key}" is not a list of objects')
    if "annotations" not in document and "image_info" not in file.name:
        raise file_error(file, 'it has no "annotations". For no objects, give an empty list')
    for field, kind in (("segments_info", "panoptic segments"), ("caption", "captions")):
        if any(field in item and "bbox" not in item for item in sections["annotations"][:1]):
            raise file_error(
                file, f"it holds COCO's {kind}, which cannot be packed. Name the instances file"
            )
    return list(sections.values())


def _key(value: object) -> str:
    """An id as text, since some files have 7 in one list and "7" or 7.0 in another."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, str | int | float) else ""


def _read_categories(
    file: Path, categories: _Objects, annotations: _Objects, request: Request, listing: Listing
) -> dict[str, str]:
    """Add the classes to `listing`, and return their names by id."""
    names: dict[str, str] = {}
    for category in categories:
        key, name = _key(category.get("id")), _key(category.get("name")).strip()
        if not key or not name:
            raise file_error(file, f"the category {brief(key or name)} lacks an id or a name")
        if names.setdefault(key, name) != name:
            raise file_error(file, f"category {key} is both {brief(names[key])} and {brief(name)}")

    # Roboflow starts with a category 0 that is only the parent of the others.
    used = {_key(annotation.get("category_id")) for annotation in annotations}
    parents = {_key(category.get("supercategory")) for category in categories[1:]}
    root = names.pop("0") if "0" not in used and names.get("0") in parents else None

    names = resolve_duplicate_names(names, request)
    for category in categories:
        key = _key(category["id"])
        if key not in names:
            continue
        listing.classes.append(names[key])
        listing.numbering.append((names[key], int(key) if re.fullmatch(r"\d{1,9}", key) else key))
        if isinstance(points := category.get("keypoints"), list) and points:
            listing.keypoint_names[names[key]] = [_key(point) for point in points]
        supercategory = category.get("supercategory")
        if not is_unset(supercategory) and supercategory not in (root, category["name"]):
            request.notices.add_name(_NOT_STORED, "supercategory")
        if category.get("skeleton"):
            request.notices.add_name(_NOT_STORED, "skeleton")
    return names


def _add_objects(
    items: _Objects,
    noun: str,
    by_id: dict[str, Entry],
    names: dict[str, str],
    file: Path,
    request: Request,
) -> list[Entry]:
    """Add each item to its image's entry. Returns an invalid entry for each unknown image id."""
    orphans: dict[str, Entry] = {}
    for position, item in enumerate(items):
        key = _key(item.get("image_id"))
        if key not in by_id:
            message = f'{noun}s have this image_id, but "images" has no such id'
            orphans[key] = Entry(f"{file}, image {key or None}", faults=[message])
            continue
        entry, location = by_id[key], f"{noun} {_key(item.get('id')) or f'number {position}'}"
        entry.add_object(location, _annotation, item, names, f"{file}, {location}", request)
    return list(orphans.values())


def _annotation(
    item: dict[str, Any], names: dict[str, str], where: str, request: Request
) -> Annotation:
    category = item.get("category_id")
    if category is None:
        raise Invalid(f"it has no category_id, only {brief(list(item))}")
    if _key(category) not in names:
        raise Invalid(f'category_id {brief(category)} is not among the "categories"')
    box, points = item.get("bbox"), item.get("keypoints") or []
    if not isinstance(box, list) or len(box) != 4:
        raise Invalid(f"bbox is {brief(box)}, not [x, y, width, height]")
    if not isinstance(points, list):
        raise Invalid(f"keypoints is {brief(points)}, not a list of x, y and visibility")
    if len(points) % 3:
        raise Invalid(f"keypoints has {len(points)} values, but each needs x, y and visibility")
    x, y, width, height = (parse_number(value, "a bbox value") for value in box)
    # Some tools call the score confidence, and CVAT keeps it among the attributes.
    attributes = item.get("attributes")
    in_attributes = attributes.get("score") if isinstance(attributes, dict) else None
    annotation = Annotation(
        names[_key(category)],
        (x, y, x + width, y + height),
        score=parse_score(item.get("score", item.get("confidence", in_attributes))),
        is_crowd=parse_flag(item.get("iscrowd", 0), "iscrowd"),
        difficult=parse_flag(item.get("difficult"), "difficult"),
        area=None if item.get("area") is None else parse_number(item["area"], "area"),
        keypoints=[parse_number(value, "a keypoint") for value in points],
        segmentation=_segmentation(item, where, request.notices) if request.masks else None,
    )
    _report_other_fields(item, request.notices)
    return annotation


def _segmentation(item: dict[str, Any], where: str, notices: Notices) -> Any:
    """The item's segmentation, without polygons of under three points. None if nothing is left."""
    segmentation = item.get("segmentation")
    if not segmentation or not isinstance(segmentation, list):
        return segmentation or None
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    kept = []
    for polygon in filter(None, polygons):
        # pycocotools would take two points for a box.
        if isinstance(polygon, list) and len(polygon) in (2, 4) and type(polygon[0]) is not list:
            notices.add("a polygon has fewer than three points, so it is left out", where)
        else:
            kept.append(polygon)
    return kept or None


def _report_other_fields(item: dict[str, Any], notices: Notices) -> None:
    for field in sorted(item.keys() - _PACKED_FIELDS):
        value = item[field]
        if isinstance(value, dict):
            for name in value:
                if not is_unset(value[name]) and (field, name) != ("attributes", "score"):
                    notices.add_name(_NOT_STORED, f"{field}.{name}")
        elif not is_unset(value):
            notices.add_name(_NOT_STORED, field)


def write(export: Export, root: Path) -> None:
    """Predictions go to a results file, and the annotation file beside it gets the truth."""
    categories, keypoint_names = [], export.classes.keypoint_names()
    for label, name in export.classes.names.items():
        category = {"id": label, "name": name, "supercategory": ""}
        if points := keypoint_names.get(name):
            category |= {"keypoints": points, "skeleton": []}
        categories.append(category)
    for split in export.splits:
        folder = root / (split or "")
        truth = export.entries(split)
        if export.predictions:
            with open(folder / RESULTS_NAME, "w", encoding="ascii", newline="") as file:
                _write_list(file, _objects(export.entries(split), as_results=True))
            truth = (replace(entry, objects=entry.truth) for entry in truth)
        with open(folder / ANNOTATIONS_NAME, "w", encoding="ascii", newline="") as file:
            # pycocotools copies "info" when it loads results, and fails without it.
            file.write('{"info": {}, "licenses": [],\n"categories": ')
            _write_list(file, categories)
            file.write(',\n"images": ')
            _write_list(file, _images(export.entries(split), export.notices))
            file.write(',\n"annotations": ')
            objects = _objects(truth, as_results=False)
            _write_list(file, ({"id": number} | item for number, item in enumerate(objects, 1)))
            file.write("}\n")


def _write_list(file: IO[str], items: Iterable[dict[str, Any]]) -> None:
    file.write("[")
    for position, item in enumerate(items):
        file.write((",\n" if position else "\n") + json.dumps(item, allow_nan=False))
    file.write("\n]")


def _with_ids(entries: Iterable[Entry]) -> Iterator[tuple[int, Entry]]:
    """Records that have the same names need different ids all the same."""
    collisions: Counter[int] = Counter()
    for entry in entries:
        key = entry.image_id
        while key in collisions:
            collisions[key] += 1
            key = zlib.crc32(f"{key}/{collisions[key]}".encode()) >> 1
        collisions[key] = 0
        yield key, entry


def _images(entries: Iterable[Entry], notices: Notices) -> Iterator[dict[str, Any]]:
    for key, entry in _with_ids(entries):
        assert entry.image and entry.size
        width, height = entry.size
        image = {"id": key, "file_name": entry.image.name, "width": width, "height": height}
        if entry.source_id and entry.source_id != str(key):
            image["source_id"] = entry.source_id
        if key != entry.image_id:
            notices.add("another record has its id, so its image gets a new one", entry.origin)
        yield image


def _objects(entries: Iterable[Entry], *, as_results: bool) -> Iterator[dict[str, Any]]:
    for key, entry in _with_ids(entries):
        for annotation in entry.objects:
            xmin, ymin, xmax, ymax = annotation.box
            box = [round_pixels(value) for value in (xmin, ymin, xmax - xmin, ymax - ymin)]
            item: dict[str, Any] = {"image_id": key, "category_id": annotation.label, "bbox": box}
            if as_results:
                item["score"] = 1.0 if annotation.score is None else annotation.score
            else:
                item["area"] = round_pixels(annotation.area or box[2] * box[3])
                item["iscrowd"] = int(bool(annotation.is_crowd))
            if annotation.difficult:
                item["difficult"] = 1
            if annotation.segmentation:
                item["segmentation"] = annotation.segmentation
            if annotation.keypoints:
                item["keypoints"] = [round_pixels(value) for value in annotation.keypoints]
                item["num_keypoints"] = sum(map(bool, annotation.keypoints[2::3]))
            yield item
