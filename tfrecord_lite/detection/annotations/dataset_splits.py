"""Keeping a dataset's splits apart while it is packed."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tfrecord_lite.datasets.splits import MAX_SPLITS, PLACEHOLDER, names_folder
from tfrecord_lite.detection.annotations.annotation_files import MAX_LARGE_FILE_BYTES, read_bytes
from tfrecord_lite.detection.annotations.dataset_layout import UniqueNames, stem_of
from tfrecord_lite.detection.annotations.entries import UNLISTED, Entry, Listing
from tfrecord_lite.detection.annotations.image_files import read_image_file
from tfrecord_lite.detection.annotations.problems import Invalid, file_error
from tfrecord_lite.detection.duplicates import image_digest
from tfrecord_lite.errors import argument
from tfrecord_lite.storage.folders import files_under
from tfrecord_lite.storage.split_names import SPLIT, split_in_name, split_kind

_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".list", ".lst")
_SPLIT_FILE = re.compile(r"(?<![a-z])(splits?|k?fold[_-]?[0-9]+)(?![a-z])", re.IGNORECASE)
# Of the splits that share an image, the one with the highest rank keeps it.
_RANKS = {"test": 3, "val": 2, "train": 1}


def pool_splits(listing: Listing) -> None:
    """Make one split of all. An image that several splits label alike stays once."""
    first: dict[Path, Entry] = {}
    pooled = []
    for entry in listing.entries:
        other = first.setdefault(entry.image, entry) if entry.image else entry
        if other.split == entry.split or entry.faults or _boxes(other) != _boxes(entry):
            pooled.append(entry)
    for entry in pooled:
        entry.split = None
    listing.entries = pooled


def _boxes(entry: Entry) -> list[tuple[object, ...]]:
    return [(each.name, *each.box) for each in entry.objects + entry.truth]


def refuse_unsupported_splits(listing: Listing) -> None:
    """For a dataset that was read as one split: refuse it if it seems to define several."""
    if sign := next(_signs_of_splits(listing), None):
        raise ValueError(
            f"{sign} seems to define splits, but in a form that is not supported. Put each split "
            "in a folder called train, val or test, or pack all images together with "
            f"{argument('keep_splits', False)}."
        )


def _signs_of_splits(listing: Listing) -> Iterator[Path]:
    used = {os.path.abspath(file) for file in listing.files}
    images = [(entry.image, entry.source_id) for entry in listing.entries if entry.image]
    stems = {image.stem for image, _ in images}
    for file in files_under(listing.root, _LIST_SUFFIXES, depth=3):
        if os.path.abspath(file) in used or file.stem in stems:
            continue
        if _SPLIT_FILE.search(file.stem):
            yield file
        elif SPLIT.search(file.stem):
            # A training log names no image, and a list of all images divides nothing.
            text = read_bytes(file, MAX_LARGE_FILE_BYTES).decode("utf-8-sig", "replace")
            cells = {cell.strip() for cell in re.split(r'[\r\n\t,;"\[\]]', text)}
            names = {stem_of(name).lower() for cell in cells for name in (cell, *cell.split())}
            count = sum(image.stem.lower() in names or key in names for image, key in images)
            if 0 < count < len(images) or (count and len(_kinds(file.stem)) > 1):
                yield file
    # In a classification dataset, such folders are classes.
    if not any(entry.class_name for entry in listing.entries):
        parents = {file.parent for file in (*(image for image, _ in images), *listing.files)}
        folders = sorted(os.path.relpath(folder, listing.root) for folder in parents)
        named = {split_kind(word): name for name in folders if (word := split_in_name(name))}
        if len(named) > 1:
            yield listing.root / min(named.values())


def _kinds(name: str) -> set[str]:
    return {split_kind(match[0]) for match in SPLIT.finditer(name)}


def other_splits(path: Path) -> list[Path]:
    """The existing paths that differ from `path` only in the split that they name."""
    parts = Path(os.path.abspath(path)).parts
    for at in reversed(range(max(1, len(parts) - 3), len(parts))):
        if kinds := _kinds(parts[at]):
            pattern = SPLIT.sub("/", parts[at])
            with suppress(OSError):
                found = [
                    Path(*parts[:at], name, *parts[at + 1 :])
                    for name in sorted(os.listdir(Path(*parts[:at])))
                    if SPLIT.sub("/", name) == pattern and _kinds(name) != kinds
                ]
                return [*filter(Path.exists, found)]
    return []


def first_copies(entries: Sequence[Entry]) -> list[int]:
    """For each entry, the position of the first one whose image has the same bytes."""
    by_size = defaultdict(list)
    for position, entry in enumerate(entries):
        with suppress(OSError):
            if entry.image:
                by_size[entry.image.stat().st_size].append((position, entry.image))
    firsts = list(range(len(entries)))
    for images in (each for each in by_size.values() if len(each) > 1):
        seen: dict[bytes, int] = {}
        for position, image in images:
            # An unreadable image is reported when its record is built.
            with suppress(Invalid):
                firsts[position] = seen.setdefault(image_digest(read_image_file(image)), position)
    return firsts


def reject_shared_images(entries: Sequence[Entry]) -> None:
    """Mark an image that is in several splits as invalid in all but one of them."""
    # Usually an annotation was copied, or a name led to the wrong image.
    uses = Counter((entry.image, entry.split) for entry in entries)
    for entry in entries:
        if entry.image and (count := uses[entry.image, entry.split]) > 1:
            entry.faults.append(f"{count} annotations lead to this one image")
    if len({entry.split for entry in entries}) < 2:
        return
    ranked = sorted(entries, key=lambda entry: -_RANKS.get(split_kind(entry.split or ""), 0))
    for entry, first in zip(ranked, first_copies(ranked), strict=True):
        if (other := ranked[first]).split != entry.split:
            copy = "" if other.image == entry.image else f", as {other.image}"
            entry.faults.append(
                f"this image of the split {entry.split or UNLISTED!r} is also in "
                f"{other.split or UNLISTED!r}{copy}"
            )


def own_splits(listing: Listing, output: str, *, is_divided: bool) -> dict[str | None, str]:
    """The output name for each of the dataset's splits. Empty if the outputs ignore them."""
    entries = [entry for entry in listing.entries if entry.image or not entry.faults]
    splits = list(dict.fromkeys(entry.split for entry in entries))
    if is_divided:
        if len(splits) > 1:
            raise ValueError(
                f"the dataset has the splits {', '.join(s or UNLISTED for s in splits[:8])}, "
                f"which {argument('splits')} would mix. Leave it out, or name only the training "
                f"split as the input. To divide all images anew, add "
                f"{argument('keep_splits', False)}."
            )
        return {}
    if len(splits) > MAX_SPLITS:
        raise file_error(listing.root, f"it has {len(splits):,} splits, over {MAX_SPLITS}")
    valid = list(dict.fromkeys(entry.split for entry in entries if not entry.faults))
    if len(splits) > 1:
        names = UniqueNames()
        return {split: names.add(split or UNLISTED) for split in valid or splits}
    if PLACEHOLDER in output or names_folder(output):
        return {split: UniqueNames().add(split or "data") for split in splits or [None]}
    return {}
