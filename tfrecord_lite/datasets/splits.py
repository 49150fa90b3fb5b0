"""Dividing records among named outputs, such as `train=.8,val=.2`: all are published, or none."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from itertools import repeat, zip_longest
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.datasets.order.selections import split_positions
from tfrecord_lite.datasets.scratch import ScratchFile, scratch_folder
from tfrecord_lite.datasets.writer import Writer, close_together
from tfrecord_lite.storage.atomic import destination_for, name_of, resolve_path
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.interfaces import Location
from tfrecord_lite.storage.shards import shards_named
from tfrecord_lite.storage.sources import refuse_to_overwrite
from tfrecord_lite.storage.urls import as_local, is_url, unwrap

# Splits as users give them. `parse_splits` reads these.
SplitsLike: TypeAlias = str | Mapping[str, float | Fraction | str]
# Each split's name, and its fraction of the records. The fractions add up to 1.
Splits: TypeAlias = Mapping[str, Fraction]
# Payloads, each after the number of its split.
AssignedPayloads: TypeAlias = "Generator[tuple[int, bytes], None, None]"

MAX_SPLITS = 256
_PLACEHOLDER = "{split}"
_NAME = re.compile(r"\w[\w-]{0,63}")
_FRACTION = re.compile(
    r"(\d{1,40}/[1-9]\d{0,39}|\d{0,18}\.?\d{1,30}(?:[eE][-+]?\d{1,2})?)\s*(%?)", re.ASCII
)
# A script that computes 1 - 0.9 gets 0.09999999999999998.
_ROUNDING_ERROR = 1e-9
_SUFFIXES = re.compile(r"(\.[a-z][a-z0-9]*)?(\.(gz|gzip|zlib))?$", re.IGNORECASE)


class Written(NamedTuple):
    """One output. `split` is None where the records were not split."""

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
    if not any(abs(total / whole - 1) <= _ROUNDING_ERROR for whole in (1, 100)):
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


def output_names(output: str, splits: Splits | None) -> list[str]:
    """Each split's path. A `{split}` in `output` says where its name goes.

    Otherwise `data.tfrecord` gives `data-train.tfrecord`, and `data/` gives `data/train.tfrecord`.
    """
    if is_url(output := as_local(output)):
        name, wrapping = unwrap(output)
        return [*map(wrapping.url, _names(name, splits))]
    return _names(output, splits)


def _names(output: str, splits: Splits | None) -> list[str]:
    if output in ("", "-"):
        raise ValueError(f"the output must be a file's path or a URL, not {output!r}")
    is_folder = output.endswith(("/", os.sep)) or os.path.isdir(output)
    if splits is None:
        if is_folder:
            example = output.rstrip("/" + os.sep) + "/data.tfrecord"
            raise IsADirectoryError(f"{output!r} is a folder: name a file, such as {example!r}")
        if _PLACEHOLDER in output:
            raise ValueError(f"{output!r} has a place for a split's name, but there are no splits")
        return [output]
    if _PLACEHOLDER not in output:
        if is_folder:
            output = f"{output.removesuffix('/').removesuffix(os.sep)}/{_PLACEHOLDER}.tfrecord"
        else:
            output = _SUFFIXES.sub(rf"-{_PLACEHOLDER}\g<0>", output, count=1)
    return [output.replace(_PLACEHOLDER, name) for name in splits]


def assign_splits(total: int, splits: Splits, seed: int) -> Array:
    """For each of `total` records, the number of its split: the parts of `Dataset.split`."""
    numbers = np.empty(total, np.uint8)
    parts = split_positions(total, map(float, splits.values()), seed)
    for number, (name, positions) in enumerate(zip(splits, parts, strict=True)):
        numbers[positions] = number
        if not len(positions):
            warnings.warn(f"The split {name!r} gets none of the {total:,} records.", stacklevel=2)
    return numbers


def assign_in_order(
    payloads: Iterable[bytes],
    splits: Splits | None,
    seed: int,
    total: int | None,
    scratch: str | None,
) -> AssignedPayloads:
    """Exact shares need the `total`. Without it, payloads first go through a file in `scratch`."""
    if splits is None:
        yield from zip(repeat(0), payloads)
    elif total is None:
        with ScratchFile(scratch) as spool:
            total = spool.extend(payloads)
            yield from assign_in_order(spool.payloads(), splits, seed, total, scratch)
    else:
        for number, payload in zip_longest(assign_splits(total, splits, seed).data, payloads):
            if number is None or payload is None:
                raise ValueError(
                    f"the input no longer has the {total:,} records that were counted in it. "
                    "Try again when nothing is writing to it."
                )
            yield number, payload


@contextmanager
def writers_for(
    names: Sequence[str], *, inputs: Sequence[RecordFile] = (), **writer_options: Any
) -> Iterator[list[Writer]]:
    """A `Writer` for each name. None may replace one of `inputs`, and a failure publishes none."""
    is_sharded = any(writer_options.get(key) for key in ("shards", "max_shard_bytes"))
    with ExitStack() as stack:
        writers = []
        for name in names:
            if isinstance(place := resolve_path(name), str):
                os.makedirs(os.path.dirname(place) or ".", exist_ok=True)
            refuse_to_overwrite(inputs, _old_shards(place) if is_sharded else [place])
            writers.append(stack.enter_context(Writer(place, **writer_options)))
        yield writers
        close_together(writers)


def write_splits(
    output: str,
    payloads: Iterable[bytes],
    *,
    splits: Splits | None = None,
    seed: int = 0,
    total: int | None = None,
    **options: Any,
) -> list[Written]:
    """Write `payloads` in their order. The `options` are those of `writers_for`."""
    scratch = scratch_folder(output_names(output, splits)[0])
    dealt = assign_in_order(payloads, splits, seed, total, scratch)
    return write_assigned(output, splits, dealt, **options)


def write_assigned(
    output: str, splits: Splits | None, dealt: AssignedPayloads, **options: Any
) -> list[Written]:
    """`dealt` starts only once the outputs are known to be allowed, and is closed at the end."""
    with writers_for(output_names(output, splits), **options) as writers, closing(dealt):
        counts = [0] * len(writers)
        for number, payload in dealt:
            writers[number].write(payload)
            counts[number] += 1
    outputs = zip(splits or [None], writers, counts, strict=True)
    return [Written(name, writer.paths, count) for name, writer, count in outputs]


def _old_shards(place: str | Location) -> list[str | Location]:
    """Those of any total: new shards would replace them, or be read along with them."""
    name = name_of(place)
    base = os.path.basename(name)
    old = shards_named(base, destination_for(place).neighbours())
    names = [name + shard.removeprefix(base) for shard in old]
    return [each if isinstance(place, str) else place.with_name(each) for each in names]
