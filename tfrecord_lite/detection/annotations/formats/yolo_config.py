"""A YOLO dataset's configuration: its class names, and the images of each split."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tfrecord_lite._extras import require
from tfrecord_lite.detection.annotations.annotation_files import read_lines, read_text
from tfrecord_lite.detection.annotations.dataset_layout import ImageFinder, parent
from tfrecord_lite.detection.annotations.entries import Entry, Request
from tfrecord_lite.detection.annotations.problems import brief, file_error
from tfrecord_lite.detection.image_lookup import IMAGE_SUFFIXES, path_parts
from tfrecord_lite.errors import argument
from tfrecord_lite.storage.folders import files_under
from tfrecord_lite.storage.split_names import SPLIT, split_kind

NAME_FILES = ("classes.txt", "_darknet.labels")
_YAML_SUFFIXES = (".yaml", ".yml")
_YAML_NULLS = ("", "null", "~")


@dataclass
class Config:
    """What data.yaml says, or else the files that Darknet and labelImg use in its place.

    Attributes:
        origin: Where the names come from.
        splits: Each split's folders or image lists, as written, relative to `base`.
        keypoint_shape: The number of keypoints, and the number of values that each has.
    """

    names: dict[int, str]
    origin: str
    files: list[Path] = field(default_factory=list)
    splits: dict[str, list[str]] = field(default_factory=dict)
    base: str = ""
    keypoint_shape: tuple[int, int] | None = None


def find_config(request: Request, root: Path) -> Config:
    input = request.input
    if input.is_file() and input.suffix.lower() in _YAML_SUFFIXES:
        return _from_yaml(input, request, _name_files(input.parent, depth=2))
    if input.is_file() and not _is_name_file(input) and input.suffix.lower() != ".data":
        raise ValueError(f"{input}: for YOLO, name the dataset's folder or its data.yaml.")
    # One split's folder, such as Roboflow's train/, has the configuration above it.
    is_split = SPLIT.fullmatch(os.path.basename(os.path.abspath(root)))
    for folder in [root, parent(root)] if is_split else [root]:
        name_files = _name_files(folder, depth=2 if folder == root else 0)
        # Those in other subfolders may belong to other datasets.
        own = [file for file in name_files if file.parent == folder or file.is_relative_to(input)]
        name_files = [input] if _is_name_file(input) else own or name_files
        yaml_file = _yaml_file(folder) if input.is_dir() else None
        if yaml_file and (not name_files or importlib.util.find_spec("yaml")):
            config = _from_yaml(yaml_file, request, name_files)
            if folder != root:
                config.splits, config.base = {}, ""
            return config
        if name_files:
            break
    if name_files or request.label_names:
        return _add_darknet_lists(_from_names(name_files, request), root)
    raise FileNotFoundError(
        f"nothing in {root} names the classes. Add a classes.txt with one name per line, or a "
        f"data.yaml, or give {argument('label_map')}, whose first class is then number 0."
    )


def _is_name_file(path: Path) -> bool:
    return path.name.lower() in NAME_FILES or path.suffix.lower() == ".names"


def _name_files(folder: Path, depth: int) -> list[Path]:
    return list(filter(_is_name_file, files_under(folder, (".txt", ".names", ".labels"), depth)))


def _yaml_file(folder: Path) -> Path | None:
    files = files_under(folder, _YAML_SUFFIXES, depth=0)
    found = [path for path in files if re.search(r"names|kpt_shape|\bnc\b.*:", read_text(path))]
    found = [path for path in found if path.stem.lower() in ("data", "dataset")] or found
    if len(found) > 1:
        raise ValueError(f"{folder} has both {found[0].name} and {found[1].name}: name one.")
    return found[0] if found else None


def _from_names(files: list[Path], request: Request) -> Config:
    """There may be several files, since labelImg leaves a classes.txt in each folder, or none."""
    if not files:
        return Config(dict(enumerate(request.label_names)), "the label map")
    names, *others = ([name for _, name in read_lines(file)] for file in files)
    for file, other in zip(files[1:], others, strict=True):
        if other[: len(names)] != names[: len(other)]:
            raise file_error(file, f"it numbers the classes differently from {files[0]}")
        names = max(names, other, key=len)
    return Config(dict(enumerate(names)), str(files[0]), files)


def _add_darknet_lists(config: Config, root: Path) -> Config:
    """Darknet lists each split's images in train.txt and so on, and names the lists in obj.data."""
    for path in files_under(root, (".txt",), depth=0):
        is_split = SPLIT.fullmatch(path.stem) and path.stem.lower() != "trainval"
        if is_split and any(line.lower().endswith(IMAGE_SUFFIXES) for _, line in read_lines(path)):
            config.splits[path.stem] = [path.name]
    if config.splits:
        return config
    for path in files_under(root, (".data",), depth=1):
        with path.open("rb") as stream:
            lists = dict(re.findall(rb"(?m)^\s*(train|valid)\s*=\s*(\S+)", stream.read(4096)))
        if len(set(lists.values())) > 1:
            config.splits = {split.decode(): [os.fsdecode(name)] for split, name in lists.items()}
    return config


def _from_yaml(file: Path, request: Request, name_files: list[Path]) -> Config:
    yaml = require("yaml", package="pyyaml", purpose=f"Reading {file.name}")
    text = read_text(file)
    try:
        # This loader leaves every value as text, so a class called "no" or "007" stays so.
        document = yaml.load(text, yaml.BaseLoader)
    except RecursionError:
        raise file_error(file, "it is nested too deeply") from None
    except yaml.YAMLError as error:
        raise file_error(file, f"it is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict):
        raise file_error(file, 'it should have keys such as "names", "train" and "val"')

    if document.get("names", "") not in _YAML_NULLS:
        config = Config(_yaml_names(file, document["names"]), str(file))
    elif name_files or request.label_names:
        config = _from_names(name_files, request)
    else:
        raise file_error(
            file,
            f'it has no "names". Add them, or give {argument("label_map")}, whose first class is '
            "then number 0",
        )
    config.files.append(file)
    if _is_count(count := document.get("nc")) and int(str(count)) != len(config.names):
        mismatch = f"nc is {count}, but {config.origin} has {len(config.names)} names"
        if config.origin != str(file):
            raise file_error(file, f"{mismatch}, so the class numbers cannot be matched")
        request.notices.add(f"{mismatch}, which are used", file)

    if shape := document.get("kpt_shape"):
        is_pair = isinstance(shape, list) and shape[1:] in (["2"], ["3"])
        if not (is_pair and _is_count(shape[0])):
            raise file_error(file, f"kpt_shape is {brief(shape)}, not a pair such as [17, 3]")
        config.keypoint_shape = int(shape[0]), int(shape[1])
    config.base = base if isinstance(base := document.get("path"), str) else ""
    for key, value in document.items():
        if SPLIT.fullmatch(key) or value == f"images/{key}":
            paths = value if isinstance(value, list) else [value]
            config.splits[key] = [p for p in paths if isinstance(p, str) and p not in _YAML_NULLS]
    return config


def _yaml_names(file: Path, names: object) -> dict[int, str]:
    if isinstance(names, list):
        names = {str(position): name for position, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        _is_count(key) and isinstance(name, str) and name.strip() for key, name in names.items()
    ):
        raise file_error(file, '"names" should list the classes, or give each number its name')
    return {int(key): name.strip() for key, name in names.items()}


def _is_count(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("[0-9]{1,9}", value))


def declared_root(config: Config, root: Path) -> Path:
    """The folder that `path` in data.yaml names. It is `root` if that is on another computer."""
    base = Path(os.path.expanduser(config.base.replace("\\", "/")))
    # YOLOv5 reads it from the folder above its data.yaml, and Ultralytics from the current one.
    folders = [
        folder for folder in (root / base, parent(root) / base, base) if os.path.isdir(folder)
    ]
    if config.base in _YAML_NULLS or not folders or folders[0].samefile(root):
        return root
    written = [text for texts in config.splits.values() for text in texts]
    for folder in folders:
        if not written or any(_locate(text, folder) for text in written):
            return Path(os.path.normpath(folder))
    raise file_error(
        config.files[-1], f'its "path" is {folders[0]}, which has none of its splits. Correct it'
    )


def split_sources(
    config: Config, request: Request, root: Path
) -> tuple[dict[str, list[Path]], list[str]]:
    """Each split's folders and image lists that exist, and those that are missing."""
    sources: dict[str, list[Path]] = {}
    missing: dict[str, None] = {}
    for split, written in config.splits.items():
        paths = {text: _locate(text, root) for text in written}
        missing |= {text: None for text, path in paths.items() if not (path or request.images)}
        found = list(filter(None, dict.fromkeys(paths.values())))
        # A dataset without a validation split gives its one folder twice.
        if found and all(set(found) != set(other) for other in sources.values()):
            sources[split] = found
    return sources, list(missing)


def _locate(text: str, root: Path) -> Path | None:
    """Paths often come from another computer, and Roboflow's have one ../ too many."""
    parts = path_parts(text)
    inside = [root.joinpath(*parts[start:]) for start in range(len(parts))]
    as_written = root / text.replace("\\", "/")
    # A last part alone, such as images, could belong to any split.
    shorter = [p for p in inside[1:] if p != inside[-1] or p.suffix or SPLIT.fullmatch(p.stem)]
    candidates = [*inside[:1], as_written, *shorter]
    respelled = (_respell_splits(path, root) for path in inside[:1] + shorter)
    found = next(filter(os.path.exists, candidates), None)
    return found or next(filter(os.path.exists, respelled), None)


def _respell_splits(path: Path, root: Path) -> Path:
    """Where `path` has valid and the dataset has val, or the like, use the dataset's word."""
    here = root
    for part in map(Path, path.relative_to(root).parts):
        siblings = list(here.iterdir()) if here.is_dir() and SPLIT.fullmatch(part.stem) else []
        same = [
            sibling
            for sibling in siblings
            if split_kind(sibling.stem) == split_kind(part.stem) and sibling.suffix == part.suffix
            if re.sub(r"\D", "", sibling.stem) == re.sub(r"\D", "", part.stem)
        ]
        here = same[0] if len(same) == 1 else here / part
    return here


def images_in(source: Path, split: str, finder: ImageFinder) -> Iterator[Entry]:
    """An entry for each image in a folder, or in a list."""
    if source.is_dir():
        yield from (Entry(str(p), p, split=split) for p in files_under(source, IMAGE_SUFFIXES))
        return
    for line_number, line in read_lines(source):
        entry = Entry(f"{source}, line {line_number}", split=split)
        entry.image = entry.attempt("", finder.find, line, source.parent, split)
        if entry.image or not line.startswith("#"):
            yield entry
