"""YOLO: one text file per image, with boxes as centre and size from 0 to 1."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from urllib.parse import unquote

from tfrecord_lite.detection.annotations.annotation_files import write_lines
from tfrecord_lite.detection.annotations.dataset_layout import (
    ImageFinder,
    dataset_root,
    reject_false_backgrounds,
    split_of_folder,
    splits_agree,
    stem_of,
    without_upload_prefix,
)
from tfrecord_lite.detection.annotations.entries import (
    Entry,
    Listing,
    Request,
    resolve_duplicate_names,
)
from tfrecord_lite.detection.annotations.export import Export
from tfrecord_lite.detection.annotations.formats.yolo_config import (
    NAME_FILES,
    declared_root,
    find_config,
    images_in,
    split_sources,
)
from tfrecord_lite.detection.annotations.formats.yolo_rows import RowReader
from tfrecord_lite.detection.annotations.problems import brief, file_error, unstable_numbers_error
from tfrecord_lite.detection.image_lookup import IMAGE_SUFFIXES, fold_name
from tfrecord_lite.errors import argument
from tfrecord_lite.storage.folders import files_under
from tfrecord_lite.storage.split_names import SPLIT, TRAIN

_IMAGE_FOLDERS = ("images", "jpegimages")
# The name of a class number that no stored id stands for.
_PLACEHOLDER = re.compile("unused_[0-9]+")
_MAX_PLACEHOLDERS = 10_000


def read(request: Request) -> Listing:
    root = dataset_root(request.input)
    # A folder called labels that holds its own images is a whole dataset.
    if not request.images and any(files_under(request.input, IMAGE_SUFFIXES, depth=0)):
        root = request.input
    config = find_config(request, root)
    # Whether a folder of labels was named, such as labels/ or labels/train.
    is_part = request.input.is_dir() and request.input != root
    root = root if is_part else declared_root(config, root)
    config.names = resolve_duplicate_names(config.names, request)
    declared = {n: name for n, name in config.names.items() if not _PLACEHOLDER.fullmatch(name)}
    listing = Listing(root, classes=list(declared.values()), id_offset=1, files=config.files)
    listing.numbering = [(name, number) for number, name in declared.items()]

    sources, missing = split_sources(config, request, root)
    lists = [path for paths in sources.values() for path in paths if path.is_file()]
    labels = _LabelFiles(request, root)
    entries = _listed_images(sources, request, root) or _all_images(request, root)
    if is_part:
        entries = [entry for entry in entries if labels.is_for_input(entry)]
        if not entries:
            lists, sources = [], {}
            entries = [entry for entry in _all_images(request, root) if labels.is_for_input(entry)]
    elif len(missing) > 1 and not sources and not any(entry.split for entry in entries):
        raise _missing_split_error(root, missing)
    files = [labels.find(entry.image) if entry.image else None for entry in entries]
    if not any(files) and any(entry.image for entry in entries):
        raise FileNotFoundError(
            f"none of the {len(entries):,} images in {request.images or root} has a label file. "
            f"Labels go in labels/ beside images/, or beside the images; otherwise name their "
            f"folder as the input, and give {argument('images')}."
        )

    rows = RowReader(list(filter(None, files)), config, request)
    uses = Counter(file for file, _ in set(zip(files, (e.image for e in entries), strict=True)))
    for entry, file in zip(entries, files, strict=True):
        if file:
            rows.read_into(entry, file)
            if uses[file] > 1:
                entry.faults.append(f"{uses[file]} images have this label file's name")

    orphans = []
    texts = files_under(request.input if is_part else root, (".txt",), depth=4)
    in_labels = {_normalized(f) for f in texts if is_part or "labels" in f.relative_to(root).parts}
    for file in sorted(filter(_holds_labels, (labels.seen | in_labels) - set(uses))):
        # Without splits, nothing else explains why a label file has no image.
        is_own = is_part or file.is_relative_to(_normalized(root / "labels"))
        is_orphan = is_own and not (sources or request.images)
        if not lists and (is_orphan or file in labels.seen):
            fault = "its image is missing"
            if not entries:
                fault += f" (if it is elsewhere, give {argument('images')})"
            orphans.append(
                Entry(str(file), split=split_of_folder(file.parent, root), faults=[fault])
            )
        elif missing and not is_part:
            raise _missing_split_error(root, missing)
        else:
            request.notices.add("left out, since its image is in none of the splits", file)
    unlabelled = [e for e, file in zip(entries, files, strict=True) if e.image and not file]
    reject_false_backgrounds(unlabelled, orphans)
    labelled_splits = {entry.split for entry, file in zip(entries, files, strict=True) if file}
    for entry in (entry for entry in unlabelled if not entry.faults):
        if entry.split in labelled_splits:
            request.notices.add("packed without objects, since it has no label file", entry.image)
        else:
            entry.faults.append(
                "no image of its split has a label file. If they show no objects, add an empty one"
            )
    for text in missing:
        request.notices.add("it names a split that does not exist", text)
    listing.entries = entries + orphans
    listing.files += [*lists, *filter(None, files)]
    return listing


def _missing_split_error(root: Path, missing: list[str]) -> Exception:
    problem = f"a split is said to be in {brief(missing[0])}, which does not exist"
    return file_error(root, f"{problem}. Correct that path, or remove its line")


def _listed_images(sources: dict[str, list[Path]], request: Request, root: Path) -> list[Entry]:
    finder = ImageFinder(root, request)
    if request.images:
        sources = {split: list(filter(Path.is_file, paths)) for split, paths in sources.items()}
    return [
        entry
        for split, paths in sources.items()
        for path in paths
        for entry in images_in(path, split, finder)
    ]


def _all_images(request: Request, root: Path) -> list[Entry]:
    top = request.images or root
    images = list(files_under(top, IMAGE_SUFFIXES))
    # Where there is an images/ folder, the images outside it are previews and plots.
    inside = [
        image
        for image in images
        if any(part.lower() in _IMAGE_FOLDERS for part in image.relative_to(top).parts)
    ]
    images = inside or images
    return [Entry(str(each), each, split=split_of_folder(each.parent, top)) for each in images]


class _LabelFiles:
    """Finds the label file of an image."""

    def __init__(self, request: Request, root: Path) -> None:
        self._request = request
        self._root = root
        self._by_folder: dict[Path, dict[str, Path]] = {}
        self._folders_for = cache(partial(_label_folders, request, root))
        # The text files in all folders that were searched.
        self.seen: set[Path] = set()

    def find(self, image: Path) -> Path | None:
        keys = (image.stem, fold_name(image.stem), fold_name(unquote(image.stem)))
        for folder in self._folders_for(image.parent):
            files = self._index(folder)
            if file := next((files[key] for key in keys if key in files), None):
                if fold_name(without_upload_prefix(file.stem)) == keys[1] != fold_name(file.stem):
                    notice = "matched by ignoring the upload prefix of its name"
                    self._request.notices.add(notice, file)
                return file
        return None

    def is_for_input(self, entry: Entry) -> bool:
        """Whether the labels of this entry would be in the folder that was named as the input."""
        input = self._request.input
        if entry.image is None or self._request.images:
            return splits_agree(split_of_folder(input, self._root), entry.split)
        folders = map(os.path.abspath, self._folders_for(entry.image.parent))
        return any(Path(folder).is_relative_to(os.path.abspath(input)) for folder in folders)

    def _index(self, folder: Path) -> dict[str, Path]:
        """The folder's text files by each spelling of their name. An exact name comes first."""
        if folder not in self._by_folder:
            files = list(files_under(folder, (".txt",), depth=0))
            self.seen.update(files)
            index = {file.stem: file for file in files}
            decoded = {file: fold_name(stem_of(unquote(file.stem))) for file in files}
            original = {file: without_upload_prefix(name) for file, name in decoded.items()}
            for names in ({file: fold_name(file.stem) for file in files}, decoded, original):
                counts = Counter(names.values())
                index = {name: file for file, name in names.items() if counts[name] == 1} | index
            self._by_folder[folder] = index
        return self._by_folder[folder]


def _label_folders(request: Request, root: Path, image_folder: Path) -> list[Path]:
    """Where the labels of this folder's images may be, the most likely first."""
    # The path with labels in place of its last images, if it has one.
    parts = Path(os.path.abspath(image_folder)).parts
    positions = [at for at, part in enumerate(parts) if part.lower() in _IMAGE_FOLDERS]
    usual = [
        Path(image_folder, *[os.pardir] * (len(parts) - at), "labels", *parts[at + 1 :])
        for at in positions[-1:]
    ]
    folders = [*usual, image_folder]
    if request.images:
        below = image_folder.relative_to(request.images)
        folders = [root / "labels" / below, request.input / below, root / below]
        folders += [root / "labels" / request.images.name, *usual]
        # An export without images has its labels where those would be, as in obj_train_data/.
        for pattern in ("obj*", "data", "data/obj*", "labels/*"):
            folders += [folder / below for folder in sorted(root.glob(pattern)) if folder.is_dir()]
    return list(map(_normalized, folders))


def _normalized(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _holds_labels(file: Path) -> bool:
    """False for notes, class names and lists of images."""
    if SPLIT.fullmatch(file.stem) or file.name.lower() in NAME_FILES:
        return False
    with file.open("rb") as stream:
        return bool(re.match(rb"(\xef\xbb\xbf)?\s*([0-9.]+[ \t]+[-0-9.]|$)", stream.read(256)))


def write(export: Export, root: Path) -> None:
    numbers = _class_numbers(export)
    known = {numbers[label]: name for label, name in export.classes.names.items()}
    names = [known.get(n, f"unused_{n}") for n in range(max(known, default=-1) + 1)]
    for split in export.splits:
        folder = Path(root, "labels", split or "")
        folder.mkdir(parents=True)
        for entry in export.entries(split):
            assert entry.image
            write_lines(folder / f"{entry.image.stem}.txt", _rows(entry, numbers))

    lines = [*_split_lines(export), "names:" if names else "names: []"]
    lines += [f"  {number}: {_yaml_string(name)}" for number, name in enumerate(names)]
    write_lines(root / "data.yaml", lines)
    if all(name.splitlines() == [name] for name in names):
        write_lines(root / "classes.txt", names)


def _class_numbers(export: Export) -> dict[int, int]:
    """The number for each id. It should not depend on which classes these records happen to use."""
    names, given, first = export.classes.names, export.classes.given, export.classes.first_id
    ids = list(names)
    if given:
        mapped, others = list(given), [label for label in ids if label not in given]
        if others and export.lone_split:
            raise unstable_numbers_error(f"the label map lacks {brief(names[others[0]])}")
        numbers = {label: number for number, label in enumerate(mapped + others)}
        for label in (label for label in mapped if numbers[label] not in (label - 1, label)):
            notice = "YOLO's numbers have no gaps, so they follow the order of the label map"
            export.notices.add(notice, f"id {label} (now {numbers[label]})")
        return numbers
    gaps = max(ids, default=0) - first + 1 - len(ids)
    if gaps > _MAX_PLACEHOLDERS:
        if export.lone_split:
            raise unstable_numbers_error("the ids are too far apart to keep")
        export.notices.add("ids are too far apart to keep, so they are renumbered", "data.yaml")
        return {label: number for number, label in enumerate(ids)}
    if gaps:
        notice = "ids that no record uses are named unused_N, to keep the numbers stable"
        export.notices.add(f"{notice}. Give {argument('label_map')} to name them", "data.yaml")
    return {label: label - first for label in ids}


def _rows(entry: Entry, numbers: dict[int, int]) -> Iterable[str]:
    assert entry.size
    for annotation in entry.objects:
        corners = zip(annotation.box, entry.size * 2, strict=True)
        xmin, ymin, xmax, ymax = (value / side for value, side in corners)
        values = [(xmin + xmax) / 2, (ymin + ymax) / 2, xmax - xmin, ymax - ymin]
        if annotation.score is not None:
            values.append(annotation.score)
        yield f"{numbers[annotation.label or 0]} {' '.join(f'{value:.6f}' for value in values)}"


def _split_lines(export: Export) -> list[str]:
    """Ultralytics requires both train and val, so it refuses a dataset that lacks one."""
    folders = {
        split or export.lone_split or TRAIN: export.image_folder(split).as_posix()
        for split in export.splits
    }
    if TRAIN in folders and "test" in folders and "val" not in folders:
        folders["val"] = folders["test"]
        export.notices.add("there is no val split, so test is given in its place", "data.yaml")
    comments = [
        f"# Training needs a {key} split too. Unpack it in the same call, or add its folder here."
        for key in (TRAIN, "val")
        if key not in folders
    ]
    return comments + [f"{_yaml_word(key)}: {_yaml_word(path)}" for key, path in folders.items()]


def _yaml_word(text: str) -> str:
    return text if re.fullmatch("images|(images/)?(train|val|test)", text) else _yaml_string(text)


def _yaml_string(text: str) -> str:
    """YAML reads JSON's strings, except for the surrogate pairs of characters past U+FFFF."""
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)
