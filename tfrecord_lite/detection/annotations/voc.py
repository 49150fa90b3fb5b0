"""Pascal VOC: one XML file a picture, in the devkit's folders or beside the pictures."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement
from xml.parsers import expat

from tfrecord_lite.detection.annotations.entries import Annotation, Entry, Export, Listing, Request
from tfrecord_lite.detection.annotations.layout import (
    SPLIT,
    Pictures,
    dataset_root,
    files_under,
    folded,
    parent,
    path_parts,
    split_of_folder,
    stem_of,
)
from tfrecord_lite.detection.annotations.problems import AnnotationError, Invalid, shown
from tfrecord_lite.detection.annotations.text import (
    claimed_size,
    flag,
    number,
    pixels,
    read_bytes,
    read_lines,
)

PICTURE_FOLDER = "JPEGImages"

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")


def read(request: Request) -> Listing:
    input = request.input
    is_list = input.is_file() and input.suffix.lower() == ".txt"
    # A list is in ImageSets/Main.
    listing = Listing(parent(parent(input.parent)) if is_list else dataset_root(input))
    pictures = Pictures(listing.root, request.images)
    searched = listing.root / "Annotations" if is_list else input
    if not searched.exists():
        raise FileNotFoundError(f"{input} lists pictures, but there is no folder {searched}")
    listing.files = list(files_under(searched, (".xml",))) if searched.is_dir() else [input]
    if not listing.files:
        raise FileNotFoundError(f"there is no VOC annotation (.xml) in {searched}")

    by_folder: dict[Path, list[Path]] = {}
    for file in listing.files:
        by_folder.setdefault(file.parent, []).append(file)
    for folder, files in by_folder.items():
        split = split_of_folder(files[0], listing.root)
        folders = pictures.folders_for(files[0], split)
        entries = {file.stem: _entry(file, pictures, folders, split) for file in files}
        lists = [input] if is_list else _split_lists(folder) if input.is_dir() else []
        listing.entries += _as_listed(entries, lists, not is_list) if lists else entries.values()
    if input.is_dir():
        pictures.notice_unused(listing.entries, request.notices)
    return listing


def _split_lists(annotations: Path) -> list[Path]:
    """Not the lists of single classes, such as cat_train.txt. trainval comes last."""
    folder = parent(annotations) / "ImageSets" / "Main"
    lists = files_under(folder, (".txt",), depth=0) if folder.is_dir() else ()
    named = [path for path in lists if SPLIT.fullmatch(path.stem)]
    return sorted(named, key=lambda path: path.stem.lower() == "trainval")


def _as_listed(entries: dict[str, Entry], lists: list[Path], with_rest: bool) -> Iterator[Entry]:
    """Pictures that the lists leave out make a split of their own."""
    spellings = {folded(stem): stem for stem in entries}
    listed: set[str] = set()
    for path in lists:
        taken = set(listed) if path.stem.lower() == "trainval" else set()
        for line_number, line in read_lines(path):
            # A class's own list has 1, 0 or -1 after each name.
            names = (line, stem_of(line), re.sub(r"\s+(-?1|0)$", "", line[:1000]))
            stem = next(filter(None, (spellings.get(folded(name)) for name in names)), None)
            if stem is None:
                fault = f"there is no annotation file for {shown(line)}"
                yield Entry(f"{path}, line {line_number}", split=path.stem, faults=[fault])
            elif (stem := line if line in entries else stem) not in taken:
                taken.add(stem)
                listed.add(stem)
                yield replace(entries[stem], split=path.stem, faults=[*entries[stem].faults])
    for stem, entry in entries.items():
        if with_rest and stem not in listed:
            yield replace(entry, split="unlisted")


def _entry(file: Path, pictures: Pictures, folders: Sequence[Path], split: str | None) -> Entry:
    entry = Entry(str(file), split=split)
    try:
        root = _parsed(file)
        entry.size = claimed_size(root.findtext("size/width"), root.findtext("size/height"))
        # Only direct children: an object's <part>, such as a hand, has a name and a box too.
        for position, element in enumerate(root.findall("object") + root.findall("objects/object")):
            try:
                entry.objects.append(_annotation(element, f"object {position + 1}"))
            except Invalid as fault:
                entry.faults.append(f"object {position + 1}: {fault}")
        # <filename> goes stale when files are renamed or copied, so the file's own name is first.
        named = (path_parts(root.findtext("filename", "").strip()) or [file.stem])[-1]
        found = pictures.with_stem(file.stem, folders)
        if len(found) == 1:
            entry.picture = found[0]
        else:
            name = file.stem if found and folded(stem_of(named)) != folded(file.stem) else named
            entry.picture = pictures.find(name, folders, split)
    except Invalid as fault:
        entry.faults.append(str(fault))
    except AnnotationError as error:
        entry.faults.append(error.problems[0].message)
    return entry


def _parsed(file: Path) -> Element:
    def refuse_entity(*_: object) -> None:
        raise Invalid("it declares XML entities, which annotations never need")

    builder = ElementTree.TreeBuilder()
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda tag, _: builder.start(tag.lower(), {})
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity
    data = read_bytes(file)
    try:
        parser.Parse(data.lstrip() if data.lstrip().startswith(b"<?xml") else data, True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise Invalid(f"it is not valid XML ({error}): correct it, and save it as UTF-8") from None
    root = builder.close()
    if root.tag != "annotation":
        raise Invalid(f"it is not VOC: its root is {shown(root.tag)}, not 'annotation'")
    return root


def _annotation(element: Element, place: str) -> Annotation:
    name = element.findtext("name", "").strip()
    if not name:
        raise Invalid("it has no <name>")
    if len(element.findall("bndbox")) != 1:
        raise Invalid(f"it has {len(element.findall('bndbox'))} <bndbox>, not one")
    return Annotation(
        name,
        [number(element.findtext(f"bndbox/{tag}"), f"<{tag}>") for tag in _CORNERS],
        place,
        is_crowd=flag(element.findtext("iscrowd"), "<iscrowd>"),
        difficult=flag(element.findtext("difficult", "0"), "<difficult>"),
        truncated=flag(element.findtext("truncated"), "<truncated>"),
        view=element.findtext("pose", "").strip() or None,
    )


def write(export: Export) -> None:
    annotations, lists = export.folder / "Annotations", export.folder / "ImageSets" / "Main"
    annotations.mkdir()
    lists.mkdir(parents=True)
    with open(lists / "default.txt", "w", encoding="utf-8", newline="\n") as stems:
        for entry in export.entries():
            assert entry.picture and entry.size
            root = Element("annotation")
            _add(root, folder=PICTURE_FOLDER, filename=entry.picture.name)
            _add(SubElement(root, "size"), width=entry.size[0], height=entry.size[1], depth=3)
            for found in entry.objects:
                element = SubElement(root, "object")
                _add(element, name=found.name, pose=found.view or "Unspecified")
                _add(element, truncated=int(bool(found.truncated)))
                _add(element, difficult=int(bool(found.difficult)))
                _add(element, iscrowd=1 if found.is_crowd else None, score=found.score)
                corners = dict(zip(_CORNERS, map(pixels, found.box), strict=True))
                _add(SubElement(element, "bndbox"), **corners)
            ElementTree.indent(root)
            text = ElementTree.tostring(root, "utf-8") + b"\n"
            (annotations / f"{entry.picture.stem}.xml").write_bytes(text)
            stems.write(f"{entry.picture.stem}\n")


def _add(element: Element, **children: object) -> None:
    for tag, value in children.items():
        if value is not None:
            SubElement(element, tag).text = _NOT_IN_XML.sub("\ufffd", str(value))
