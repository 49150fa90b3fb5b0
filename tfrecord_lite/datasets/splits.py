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
from tfrecord_lite.storage.remote.stores import Location
from tfrecord_lite.storage.shards import shards_named
from tfrecord_lite.storage.sources import refuse_to_overwrite
from tfrecord_lite.storage.urls import as_local, is_url, unwrap

# Each split's name, and its share of the records. The shares add up to 1.
Splits: TypeAlias = "Mapping[str, Fraction]"
# Payloads, each after the number of its split.
AssignedPayloads: TypeAlias = "Generator[tuple[int, bytes], None, None]"

MAX_SPLITS = 256
_PLACEHOLDER = "{split}"
_ENTRY = re.compile(
    r"(\w[\w-]{0,63})\s*=\s*([0-9]{1,18}/[1-9][0-9]{0,17}|[0-9]{0,18}\.?[0-9]{1,18})\s*(%?)"
)
_SUFFIXES = re.compile(r"(\.[a-z][a-z0-9]*)?(\.(gz|gzip|zlib))?$", re.IGNORECASE)


class Written(NamedTuple):
    """One output. `split` is None where the records were not split."""

    split: str | None
    paths: list[str]
    records: int


def parse_splits(text: str) -> dict[str, Fraction]:
    """From `train=.8,val=.2`. Shares may also be percentages, or fractions such as 1/3."""
    shares: dict[str, Fraction] = {}
    entries = text.strip().removesuffix(",").split(",")
    if len(entries) > MAX_SPLITS:
        raise ValueError(f"there can be {MAX_SPLITS} splits at most, not {len(entries):,}")
    for entry in entries:
        match = _ENTRY.fullmatch(entry.strip())
        if not match:
            raise ValueError(
                f"cannot read the split {entry.strip()[:80]!r}: expected NAME=SHARE, as in "
                "train=0.8,val=0.2, with a decimal point and a name of letters, digits, _ and -"
            )
        # Names become file names, and some file systems ignore their case.
        if match[1].casefold() in map(str.casefold, shares):
            raise ValueError(f"the split {match[1]!r} is named twice")
        shares[match[1]] = Fraction(match[2]) / (100 if match[3] else 1)
    if empty := [name for name, share in shares.items() if not share]:
        raise ValueError(f"the split {empty[0]!r} has a share of 0: leave it out")
    total = sum(shares.values(), Fraction())
    # A script that works out 1 - 0.9 prints 0.09999999999999998.
    if abs(total - 1) > 1e-9 and total != 100:
        raise ValueError(
            f"the shares of the splits add up to {float(total):.10g}, not to 1 or 100. Every "
            "record goes to one split, so name one for the rest; a third can be written 1/3."
        )
    return {name: share / total for name, share in shares.items()}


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
    return [each if isinstance(place, str) else Location(place.backend, each) for each in names]
