"""Pascal VOC: one XML file per image, and perhaps one class mask per image."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import chain, product
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from tfrecord_lite.detection.annotations.annotation_files import (
    identify_file,
    is_unset,
    parse_flag,
    parse_number,
    parse_score,
    parse_size,
    read_bytes,
    read_lines,
    round_pixels,
    write_lines,
)
from tfrecord_lite.detection.annotations.dataset_layout import (
    ImageFinder,
    dataset_root,
    parent,
    split_of_folder,
    stem_of,
)
from tfrecord_lite.detection.annotations.entries import (
    UNLISTED,
    Annotation,
    Entry,
    Listing,
    Request,
    resolve_duplicate_names,
)
from tfrecord_lite.detection.annotations.export import Export
from tfrecord_lite.detection.annotations.problems import Invalid, Notices, brief, file_error
from tfrecord_lite.detection.annotations.segmentation import IGNORED
from tfrecord_lite.detection.image_lookup import fold_name, path_parts, spellings
from tfrecord_lite.storage.folders import files_under
from tfrecord_lite.storage.split_names import SPLIT, split_kind

MASK_FOLDER = "SegmentationClass"

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_PACKED_TAGS = (
    *("name", "bndbox", "pose", "truncated", "difficult", "iscrowd", "score", "confidence"),
    "attributes",
)
_NOT_STORED = "left out, since the records have no key for this VOC element"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_COLOUR = re.compile(r"\s*(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3})\s*")


def read(request: Request) -> Listing:
    input = request.input
    is_list = input.is_file() and input.suffix.lower() == ".txt"
    # A list is in ImageSets/Main or ImageSets/Segmentation.
    listing = Listing(parent(parent(input.parent)) if is_list else dataset_root(input))
    finder = ImageFinder(listing.root, request)
    searched = listing.root / "Annotations" if is_list else input
    listing.files = [input] if searched.is_file() else list(files_under(searched, (".xml",)))

    by_folder: dict[Path, list[Path]] = {}
    for file in listing.files:
        by_folder.setdefault(file.parent, []).append(file)
    if not by_folder and request.masks:
        masks = [*listing.root.glob(MASK_FOLDER), *listing.root.glob(f"*/{MASK_FOLDER}")]
        by_folder = {folder.with_name("Annotations"): [] for folder in sorted(masks)}
    if not by_folder:
        raise FileNotFoundError(f"there is no VOC annotation (.xml) in {searched}.")

    for folder, files in by_folder.items():
        split = split_of_folder(folder, listing.root)
        entries = {file.stem: _entry(file, split, finder) for file in files}
        mask_folder = parent(folder) / MASK_FOLDER
        if request.masks and folder.name.lower() == "annotations" and mask_folder.is_dir():
            if not searched.is_file():
                _add_masks(folder, split, entries, finder)
            elif (mask := mask_folder / f"{input.stem}.png").is_file():
                entries[input.stem].class_mask = mask
            _read_mask_classes(parent(folder), request, listing)
        lists = _split_lists(folder, has_xml=bool(files)) if input.is_dir() else {}
        if is_list:
            listing.files.append(input)
            listing.classes += {name for entry in entries.values() for name in entry.class_names()}
            listing.entries += _apply_lists({input.stem: [input]}, entries, request.notices)
        elif lists:
            listing.files += chain.from_iterable(lists.values())
            listed = _apply_lists(lists, entries, request.notices)
            origins = {entry.origin for entry in listed}
            rest = [entry for entry in entries.values() if entry.origin not in origins]
            listing.entries += listed + [replace(entry, split=UNLISTED) for entry in rest]
        else:
            listing.entries += entries.values()
    finder.report_unused(listing.entries)
    return listing


def _add_masks(
    annotations: Path, split: str | None, entries: dict[str, Entry], finder: ImageFinder
) -> None:
    """Give entries their class masks. Where there is no XML at all, each mask makes an entry."""
    folder, has_xml = parent(annotations) / MASK_FOLDER, bool(entries)
    for mask in files_under(folder, (".png",), depth=0):
        if mask.stem in entries:
            entries[mask.stem].class_mask = mask
        elif has_xml:
            # Packing the image without its boxes would make its objects background.
            finder.notices.add("left out, since its image has no XML file", mask)
        else:
            entry = entries[mask.stem] = Entry(str(mask), class_mask=mask, split=split)
            images = finder.with_stem(mask.stem, annotations, split)
            if len(images) == 1:
                entry.image = images[0]
            else:
                entry.faults.append(f"{len(images)} images have this mask's name, not one")
    if any(files_under(instances := folder.with_name("SegmentationObject"), (".png",))):
        finder.notices.add("left out: instance masks are packed only from COCO", instances)


def _read_mask_classes(root: Path, request: Request, listing: Listing) -> None:
    """CVAT writes labelmap.txt, with lines such as `cat:255,0,0::`, and LabelMe class_names.txt."""
    file = next(filter(Path.is_file, (root / "labelmap.txt", root / "class_names.txt")), None)
    if file is None:
        return
    names = {}
    lines = [(number, line) for number, line in read_lines(file) if not line.startswith("#")]
    for position, (line_number, line) in enumerate(lines):
        name, _, rest = line.partition(":")
        number = IGNORED if name.strip() == "ignored" else position
        if number != IGNORED:
            names[number] = name.strip()
        if text := rest.partition(":")[0].strip():
            if not (colour := _COLOUR.fullmatch(text)):
                raise file_error(file, f"line {line_number}: {brief(text)} is not red,green,blue")
            listing.mask_colours[tuple(map(int, colour.groups()))] = number
    listing.files.append(file)
    listing.mask_names = resolve_duplicate_names(names, request)
    listing.classes += listing.mask_names.values()
    listing.numbering += [(name, number) for number, name in listing.mask_names.items()]


def _split_lists(annotations: Path, *, has_xml: bool) -> dict[str, list[Path]]:
    """Each split's lists, with trainval last. VoTT has only lists such as cat_train.txt."""
    tasks = ("Main", "Segmentation") if has_xml else ("Segmentation", "Main")
    for is_per_class, task in product((False, True), tasks):
        lists: dict[str, list[Path]] = {}
        for path in files_under(parent(annotations) / "ImageSets" / task, (".txt",), depth=0):
            split = path.stem.rpartition("_")[2] if is_per_class else path.stem
            if SPLIT.fullmatch(split):
                lists.setdefault(split, []).append(path)
        if lists:
            return dict(sorted(lists.items(), key=lambda item: item[0].lower() == "trainval"))
    return {}


def _apply_lists(
    lists: Mapping[str, Sequence[Path]], entries: dict[str, Entry], notices: Notices
) -> list[Entry]:
    """A copy of each listed entry, in the split of its list."""
    stems = {fold_name(stem): stem for stem in entries} | {stem: stem for stem in entries}
    listed: list[Entry] = []
    all_taken: set[str] = set()
    for split, paths in lists.items():
        taken = set(all_taken) if split.lower() == "trainval" else set()
        unannotated: dict[str, str] = {}
        for path in paths:
            for line_number, line in read_lines(path):
                names = _names_in_line(line)
                stem = next((stems[key] for key in names if key in stems), None)
                if stem is None and not line.startswith("#"):
                    unannotated.setdefault(names[-1], f"{path}, line {line_number}")
                elif stem is not None and stem not in taken:
                    taken.add(stem)
                    listed.append(replace(deepcopy(entries[stem]), split=split))
        all_taken |= taken
        for name, origin in unannotated.items():
            # Challenges keep the annotations of their test images secret.
            if split_kind(split) == "test":
                notices.add("left out, since this test image has no annotation file", origin)
            else:
                fault = f"there is no annotation file for {brief(name)}"
                listed.append(Entry(origin, split=split, faults=[fault]))
    return listed


def _names_in_line(line: str) -> list[str]:
    """What a line of a list may mean: all of it first, and its bare name last."""
    line = line[:1000]
    # A comment may follow the name, and a class's own list has 1, 0 or -1 after it.
    bare = re.sub(r"\s+(-?1|0)$", "", re.split(r"\s#", line)[0].strip())
    names = [line, stem_of(line), bare, *map(stem_of, reversed(spellings(bare)))]
    return [key for name in names for key in (name, fold_name(name))] + names[-1:]


def _entry(file: Path, split: str | None, finder: ImageFinder) -> Entry:
    entry = Entry(str(file), split=split)
    if (root := entry.attempt("", _parse_xml, file)) is not None:
        entry.size = parse_size(root.findtext("size/width"), root.findtext("size/height"))
        for number, element in enumerate(_objects_in(root), 1):
            entry.add_object(f"object {number}", _annotation, element, finder.notices)
        entry.image = entry.attempt("", _find_image, file, root, split, finder)
    if entry.faults and (kind := identify_file(file)) and kind[0] != "voc":
        entry.faults = [f"this is {kind[1]}"]
    return entry


def _objects_in(root: Element) -> list[Element]:
    """Only direct children: an object's <part>, such as a hand, has a name and a box too."""
    return root.findall("object") + root.findall("objects/object")


def _find_image(file: Path, root: Element, split: str | None, finder: ImageFinder) -> Path:
    """<filename> is not updated when files are renamed, so the file's own name comes first."""
    found = finder.with_stem(file.stem, file.parent, split)
    if len(found) == 1:
        return found[0]
    name = root.findtext("filename", "").strip()
    if "?" not in name:
        name = (path_parts(name) or [""])[-1] or file.stem
    is_stale = found and fold_name(stem_of(name)) != fold_name(file.stem)
    return finder.find(file.stem if is_stale else name, file.parent, split)


def _parse_xml(file: Path) -> Element:
    data = read_bytes(file)
    # Entities can expand without limit. Removing the zero bytes finds them in UTF-16 too.
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise Invalid("it declares XML entities, which are not supported")
    try:
        root = ElementTree.fromstring(data.lstrip() if b"<?xml" in data else data)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise Invalid(f"it is not valid XML ({error}): correct it, and save it as UTF-8") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise Invalid(
            f"it is not VOC: its root is {brief(root.tag)}, not 'annotation'. For another format, "
            "export it as COCO"
        )
    if not _objects_in(root) and root.find(".//bndbox") is not None:
        raise Invalid("it has a <bndbox>, but no <object> directly inside <annotation>")
    return root


def _annotation(element: Element, notices: Notices) -> Annotation:
    name = element.findtext("name", "").strip()
    if not name:
        raise Invalid("it has no <name>")
    if len(element.findall("bndbox")) != 1:
        raise Invalid(f"it has {len(element.findall('bndbox'))} <bndbox>, not one")
    # CVAT and FiftyOne keep further values in a list of attributes.
    others = {
        attribute.findtext("name", ""): attribute.findtext("value", "")
        for attribute in element.findall("attributes/attribute")
    }
    score = element.findtext("score") or element.findtext("confidence") or others.pop("score", "")
    for child in element:
        if child.tag not in _PACKED_TAGS and not all(map(is_unset, child.itertext())):
            notices.add_name(_NOT_STORED, child.tag)
    for attribute in (key for key, value in others.items() if not is_unset(value)):
        notices.add_name(_NOT_STORED, f"attributes.{attribute}")
    return Annotation(
        name,
        [parse_number(element.findtext(f"bndbox/{tag}"), f"<{tag}>") for tag in _CORNERS],
        score=parse_score(score.strip()),
        is_crowd=parse_flag(element.findtext("iscrowd"), "<iscrowd>"),
        difficult=parse_flag(element.findtext("difficult", "0"), "<difficult>"),
        truncated=parse_flag(element.findtext("truncated"), "<truncated>"),
        view=element.findtext("pose", "").strip() or None,
    )


def write(export: Export, root: Path) -> None:
    (root / "Annotations").mkdir()
    for name in filter(_NOT_IN_XML.search, export.classes.names.values()):
        export.notices.add_name("its control characters are replaced, since XML has none", name)
    for split in export.splits:
        lists: dict[str, list[str]] = {"Main": [], "Segmentation": []}
        for entry in export.entries(split):
            assert entry.image
            (root / "Annotations" / f"{entry.image.stem}.xml").write_bytes(_xml(entry))
            lists["Main"].append(entry.image.stem)
            if entry.class_mask:
                lists["Segmentation"].append(entry.image.stem)
        for task, lines in lists.items():
            if lines:
                folder = root / "ImageSets" / task
                folder.mkdir(parents=True, exist_ok=True)
                write_lines(folder / f"{split or 'default'}.txt", lines)


def _xml(entry: Entry) -> bytes:
    assert entry.image and entry.size
    root = Element("annotation")
    _add(root, folder=entry.image.parent.name, filename=entry.image.name)
    _add(SubElement(root, "size"), width=entry.size[0], height=entry.size[1], depth=3)
    _add(root, segmented=1 if entry.class_mask else None)
    for annotation in entry.objects:
        element = SubElement(root, "object")
        _add(element, name=annotation.name, pose=annotation.view or "Unspecified")
        _add(element, truncated=int(bool(annotation.truncated)))
        _add(element, difficult=int(bool(annotation.difficult)))
        _add(element, iscrowd=1 if annotation.is_crowd else None, score=annotation.score)
        corners = dict(zip(_CORNERS, map(round_pixels, annotation.box), strict=True))
        _add(SubElement(element, "bndbox"), **corners)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8")) + b"\n"


def _add(element: Element, **children: object) -> None:
    for tag, value in children.items():
        if value is not None:
            SubElement(element, tag).text = _NOT_IN_XML.sub("\ufffd", str(value))
