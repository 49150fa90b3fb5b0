"""Dividing records among named outputs, such as `train=.8,val=.2`, that are published together."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from fractions import Fraction
from functools import partial
from itertools import chain, repeat, zip_longest
from typing import NamedTuple, TypeAlias

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.datasets.order.positions import split_positions
from tfrecord_lite.datasets.writer import WriteOptions, close_together
from tfrecord_lite.errors import argument
from tfrecord_lite.framing.compression import COMPRESSION_SUFFIX
from tfrecord_lite.storage.atomic import (
    already_exists,
    destination_for,
    make_parent_folder,
    refuse_existing,
)
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.folders import is_hidden
from tfrecord_lite.storage.paths import Location, expand_home, name_of, resolve_path, with_name
from tfrecord_lite.storage.shards import dataset_of
from tfrecord_lite.storage.sources import refuse_to_overwrite, store_and_name
from tfrecord_lite.storage.split_names import SPLIT
from tfrecord_lite.storage.spool import PayloadSpool, scratch_folder
from tfrecord_lite.storage.urls import StorageOptions, as_local, is_url, split_url

# Splits as users give them. `parse_splits` reads these.
SplitsLike: TypeAlias = str | Mapping[str, float | Fraction | str]
# Each split's name, and its fraction of the records. The fractions add up to 1.
Splits: TypeAlias = Mapping[str, Fraction]
# Pairs of a split's number and a payload.
AssignedPayloads: TypeAlias = Generator[tuple[int, bytes], None, None]

MAX_SPLITS = 256
PLACEHOLDER = "{split}"
_NAME = re.compile(r"\w[\w-]{0,63}")
_FRACTION = re.compile(
    r"(\d{1,40}/[1-9]\d{0,39}|\d{0,18}\.?\d{1,30}(?:[eE][-+]?\d{1,2})?)\s*(%?)", re.ASCII
)
# A script that computes 1 - 0.9 gets 0.09999999999999998.
_ROUNDING_ERROR = 1e-9
_SUFFIXES = re.compile(rf"(\.[a-z][a-z0-9]*)?({COMPRESSION_SUFFIX})?$", re.IGNORECASE)


class Written(NamedTuple):
    """One output of `copy` or of a conversion.

    Attributes:
        split: The split's name, or None if the records were not split.
        paths: The file, or its shards.
        records: The number of records written.
    """

    split: str | None
    paths: list[str]
    records: int


def parse_splits(splits: SplitsLike) -> dict[str, Fraction]:
    """Each split's exact fraction, from `"train=.8,val=.2"` or `{"train": 0.8, "val": 0.2}`.

    They must add up to 1 or to 100. As text, a fraction may also be `80%` or `1/3`.
    """
    entries: list[tuple[object, object]]
    if isinstance(splits, str):
        parts = splits.strip().removesuffix(",").split(",")
        entries = [part.partition("=")[::2] for part in parts]
    elif isinstance(splits, Mapping):
        entries = list(splits.items())
    else:
        raise TypeError(
            f'splits must be text such as "train=0.8,val=0.2", or a dict, not {splits!r:.80}'
        )
    if len(entries) > MAX_SPLITS:
        raise ValueError(f"there can be {MAX_SPLITS} splits at most, not {len(entries):,}")
    fractions: dict[str, Fraction] = {}
    for key, value in entries:
        name, fraction = str(key).strip(), _as_fraction(value)
        if fraction is None or not _NAME.fullmatch(name):
            entry = f"{name}={value}".strip().removesuffix("=")
            raise ValueError(
                f"cannot read the split {entry[:80]!r}: expected NAME=FRACTION, as in "
                "train=0.8,val=0.2, with a decimal point and a name of letters, digits, _ and -"
            )
        # Names become file names, and some file systems ignore their case.
        if name.casefold() in map(str.casefold, fractions):
            raise ValueError(f"the split {name!r} is named twice")
        fractions[name] = fraction
    if empty := [name for name, fraction in fractions.items() if not fraction]:
        raise ValueError(f"the split {empty[0]!r} has a fraction of 0: leave it out")
    total = sum(fractions.values(), Fraction())
    if not any(abs(total / expected - 1) <= _ROUNDING_ERROR for expected in (1, 100)):
        raise ValueError(
            f"the fractions of the splits add up to {float(total):.10g}, not to 1 or 100. Every "
            "record goes to one split, so add a split for the rest. A third can be written 1/3."
        )
    return {name: fraction / total for name, fraction in fractions.items()}


def _as_fraction(value: object) -> Fraction | None:
    match = _FRACTION.fullmatch(str(value).strip())
    if not match:
        return None
    fraction = Fraction(match[1]) / (100 if match[2] else 1)
    # So that the float 1 / 3 splits exactly like the text "1/3".
    return fraction if isinstance(value, str) else fraction.limit_denominator(10**15)


def output_names(output: str | os.PathLike[str], splits: Collection[str] | None) -> list[str]:
    """Each split's path. A `{split}` in `output` says where its name goes.

    Otherwise `data.tfrecord` gives `data-train.tfrecord`, and `data/` gives `data/train.tfrecord`.
    """
    path, is_folder = as_local(os.fsdecode(output)), names_folder(output)
    if is_url(path):
        name, parts = split_url(path)
        return [*map(parts.url, _names(name, splits, is_folder))]
    return _names(expand_home(path), splits, is_folder)


def names_folder(output: str | os.PathLike[str]) -> bool:
    """Whether an output is a folder, and not a file. A URL is one only if it ends in a slash."""
    path = as_local(os.fsdecode(output))
    if path in ("", "-"):
        raise ValueError(f"the output must be a file's path or a URL, not {path!r}")
    if is_url(path):
        return split_url(path)[0].endswith("/")
    return path.endswith(("/", os.sep)) or os.path.isdir(expand_home(path))


def _names(output: str, splits: Collection[str] | None, is_folder: bool) -> list[str]:
    if splits is None:
        if is_folder:
            example = output.rstrip("/" + os.sep) + "/data.tfrecord"
            raise IsADirectoryError(f"{output!r} is a folder: name a file, such as {example!r}")
        if PLACEHOLDER in output:
            raise ValueError(
                f"{output!r} contains {PLACEHOLDER}, but there are no splits: "
                f"give {argument('splits')}, or remove it"
            )
        return [output]
    if PLACEHOLDER not in output:
        if is_folder:
            output = f"{output.removesuffix('/').removesuffix(os.sep)}/{PLACEHOLDER}.tfrecord"
        else:
            output = _SUFFIXES.sub(rf"-{PLACEHOLDER}\g<0>", output, count=1)
    return [output.replace(PLACEHOLDER, name) for name in splits]


def assign_splits(splits: Splits, seed: int, total: int) -> Array:
    """For each of `total` records, the number of its split, just as in `Dataset.split`."""
    numbers = np.empty(total, np.uint8)
    parts = split_positions(total, map(float, splits.values()), seed)
    for number, positions in enumerate(parts):
        numbers[positions] = number
    warn_of_empty_splits(splits, [*map(len, parts)])
    return numbers


def warn_of_empty_splits(splits: Splits, sizes: Sequence[int]) -> None:
    for name, size in zip(splits, sizes, strict=True):
        if not size:
            warn_caller(f"The split {name!r} gets none of the {sum(sizes):,} records.")


def assign_in_order(
    payloads: Iterable[bytes],
    assign: Callable[[int], Array] | None,
    total: int | None,
    scratch: str | None,
) -> AssignedPayloads:
    """Pair each payload with the number of its split, which is 0 without `assign`.

    `assign` gives all those numbers for a total. If that is not known, the payloads are first
    counted, and saved in `scratch`.
    """
    if assign is None:
        yield from zip(repeat(0), payloads)
    elif total is None:
        with PayloadSpool(scratch) as spool:
            total = spool.extend(payloads)
            yield from assign_in_order(spool.payloads(), assign, total, scratch)
    else:
        for number, payload in zip_longest(assign(total).data, payloads):
            if number is None or payload is None:
                raise ValueError(
                    f"the input no longer has the {total:,} records that were counted in it. "
                    "Try again when nothing is writing to it."
                )
            yield number, payload


def write_splits(
    output: str | os.PathLike[str],
    payloads: Iterable[bytes],
    options: WriteOptions,
    *,
    splits: SplitsLike | None = None,
    seed: int = 0,
    total: int | None = None,
    inputs: Sequence[RecordFile] = (),
) -> list[Written]:
    """Write `payloads` in order, divided at random among `splits`. `total` is their number."""
    fractions = None if splits is None else parse_splits(splits)
    scratch = scratch_folder(output_names(output, fractions)[0])
    assign = None if fractions is None else partial(assign_splits, fractions, seed)
    assigned = assign_in_order(payloads, assign, total, scratch)
    return write_assigned(output, fractions, assigned, options, inputs=inputs)


def write_assigned(
    output: str | os.PathLike[str],
    splits: Collection[str] | None,
    assigned: AssignedPayloads,
    options: WriteOptions,
    *,
    inputs: Sequence[RecordFile] = (),
) -> list[Written]:
    """`write_to_paths`, with a path for each split."""
    paths = [resolve_path(name, options.storage_options) for name in output_names(output, splits)]
    if not splits:
        return write_to_paths(paths, assigned, options, inputs=inputs)
    if not options.append:
        _refuse_old_splits(output, splits, options, inputs)
    written = write_to_paths(paths, assigned, options, inputs=inputs)
    return [each._replace(split=name) for each, name in zip(written, splits, strict=True)]


def write_to_paths(
    paths: Sequence[str | Location],
    assigned: AssignedPayloads,
    options: WriteOptions,
    *,
    inputs: Sequence[RecordFile] = (),
) -> list[Written]:
    """Write each payload to its path. Missing folders are created, and `inputs` are protected.

    `assigned` is started only after the outputs have been checked, and is closed at the end.
    """
    for path in paths:
        make_parent_folder(path)
    old = [*chain.from_iterable(map(_old_shards, paths))] if options.is_sharded else paths
    refuse_to_overwrite(inputs, old)
    if not options.append:
        if options.is_sharded and old and not options.overwrite:
            raise already_exists(name_of(old[0]))
        for path in old:
            refuse_existing(path, overwrite=options.overwrite)
    with ExitStack() as stack:
        writers = [stack.enter_context(options.writer(path)) for path in paths]
        counts = [0] * len(writers)
        with closing(assigned):
            for number, payload in assigned:
                writers[number].write(payload)
                counts[number] += 1
        close_together(writers)
    return [Written(None, each.paths, count) for each, count in zip(writers, counts, strict=True)]


def _refuse_old_splits(
    output: str | os.PathLike[str],
    splits: Collection[str],
    options: WriteOptions,
    inputs: Sequence[RecordFile],
) -> None:
    """Refuse to leave a split of an earlier run, which may share records with the new splits."""
    slot = "0split0name0"
    path = resolve_path(output_names(output, [slot])[0], options.storage_options)
    store, name = store_and_name(path)
    # On Windows, a glob may give other separators and letter case than it was given.
    pattern = re.compile(re.escape(os.path.normcase(name)).replace(slot, f"({_NAME.pattern})"))
    found: dict[str, RecordFile] = {}
    # Permission to write does not imply permission to list.
    with suppress(OSError):
        for file in store.glob(name.replace(slot, "*") + "*"):
            if match := pattern.fullmatch(os.path.normcase(dataset_of(file.name)[0])):
                found[match[1]] = file
    # Only a random division comes with fractions.
    is_random, own = isinstance(splits, Mapping), {*map(os.path.normcase, splits)}
    is_rerun = not own.isdisjoint(found)
    for split, file in sorted(found.items()):
        is_old = (is_random or is_rerun) if SPLIT.fullmatch(split) else (is_random and is_rerun)
        if is_old and split not in own and file.identity() not in (f.identity() for f in inputs):
            raise FileExistsError(
                f"{file.name} would stay beside the new splits, and may share records with them. "
                "Remove that split, or choose another output."
            )


def refuse_output_in_source(
    entries: Sequence[object], output: str | Location, storage_options: StorageOptions
) -> None:
    """A folder that is read as one dataset must not receive a copy of its own records."""

    def full_name(path: str | Location) -> str:
        return os.path.realpath(path).replace(os.sep, "/") if isinstance(path, str) else path.name

    for entry in entries:
        if isinstance(entry, str | os.PathLike):
            folder = resolve_path(entry, storage_options)
            prefix, name = full_name(folder).rstrip("/") + "/", full_name(output)
            if name.startswith(prefix) and not any(map(is_hidden, name[len(prefix) :].split("/"))):
                raise ValueError(
                    f"{name_of(output)} is inside the source folder {name_of(folder)}, which would "
                    "then hold its records twice. Choose an output outside it."
                )


def _old_shards(path: str | Location) -> list[str | Location]:
    """The shards of `path`, of any total. New ones would replace them or be read with them."""
    name = name_of(path)
    base = os.path.basename(name)
    old = destination_for(path).shards_of(base)
    return [with_name(path, name.removesuffix(base) + shard) for shard in old]
