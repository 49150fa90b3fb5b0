"""Dividing records among named outputs, such as `train=.8,val=.2`: all are published, or none."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfrecord_lite.datasets.files import RecordFile
from tfrecord_lite.datasets.scratch import ScratchFile, scratch_folder
from tfrecord_lite.datasets.shards import shards_named
from tfrecord_lite.datasets.sources import refuse_to_overwrite
from tfrecord_lite.datasets.writer import Writer
from tfrecord_lite.framing.spans import Array

# Each split's name, and its share of the records. The shares add up to 1.
Splits: TypeAlias = "Mapping[str, Fraction]"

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
                "train=0.8,val=0.2, with a name of letters, digits, _ and -"
            )
        # Names become file names, and some file systems ignore their case.
        if match[1].casefold() in map(str.casefold, shares):
            raise ValueError(f"the split {match[1]!r} is named twice")
        shares[match[1]] = Fraction(match[2]) / (100 if match[3] else 1)
        if not shares[match[1]]:
            raise ValueError(f"the split {match[1]!r} has a share of 0: leave it out")
    total = sum(shares.values(), Fraction())
    # A script that works out 1 - 0.9 prints 0.09999999999999998.
    if abs(total - 1) > 1e-9 and total != 100:
        raise ValueError(
            f"the shares of the splits add up to {float(total):.10g}, not to 1 or 100. Every "
            "record goes to one split, so name one for the rest; a third can be written 1/3."
        )
    return {name: share / total for name, share in shares.items()}


def output_names(output: str, splits: Splits | None) -> list[str]:
    """Each split's path: `data.tfrecord` gives `data-train.tfrecord`, and `data/` gives
    `data/train.tfrecord`. A `{split}` in `output` says where the name goes instead."""
    if splits is None:
        if _PLACEHOLDER in output:
            raise ValueError(f"{output!r} has a place for a split's name, but there are no splits")
        return [output]
    if _PLACEHOLDER not in output:
        if output.endswith(("/", os.sep)):
            output += _PLACEHOLDER + ".tfrecord"
        elif os.path.isdir(output):
            output = os.path.join(output, _PLACEHOLDER + ".tfrecord")
        else:
            output = _SUFFIXES.sub(rf"-{_PLACEHOLDER}\g<0>", output, count=1)
    return [output.replace(_PLACEHOLDER, name) for name in splits]


def deal(total: int, splits: Splits, seed: int) -> Array:
    """For each of `total` records, the number of its split. Sizes are exact to one record."""
    bounds = [round(total * bound) for bound in np.cumsum([0, *splits.values()])]
    numbers = np.empty(total, np.uint8)
    order = np.argsort(np.random.PCG64(seed).random_raw(total), kind="stable")
    numbers[order] = np.repeat(np.arange(len(splits), dtype=np.uint8), np.diff(bounds))
    for name, size in zip(splits, np.diff(bounds), strict=True):
        if not size:
            warnings.warn(f"The split {name!r} gets none of the {total:,} records.", stacklevel=2)
    return numbers


@contextmanager
def writers_for(
    names: Sequence[str], *, inputs: Sequence[RecordFile] = (), **writer_options: Any
) -> Iterator[list[Writer]]:
    """A `Writer` for each name. None may replace one of `inputs`, and a failure publishes none."""
    is_sharded = any(writer_options.get(key) for key in ("shards", "max_shard_bytes"))
    for name in names:
        refuse_to_overwrite(inputs, _old_shards(name, inputs) if is_sharded else [name])
    with ExitStack() as stack:
        writers = []
        for name in names:
            if "://" not in name:
                os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
            writers.append(stack.enter_context(Writer(name, **writer_options)))
        yield writers


def write_splits(
    output: str,
    payloads: Iterable[bytes],
    *,
    splits: Splits | None = None,
    seed: int = 0,
    total: int | None = None,
    inputs: Sequence[RecordFile] = (),
    **writer_options: Any,
) -> list[Written]:
    """Write `payloads` in their order: to `output`, or to one output for each of `splits`.

    Exact shares need the `total`. Without it, the payloads first go through a temporary file.
    """
    names = output_names(output, splits)
    with writers_for(names, inputs=inputs, **writer_options) as writers, ExitStack() as stack:
        if splits is None:
            dealt = ((0, payload) for payload in payloads)
        else:
            if total is None:
                spool = stack.enter_context(ScratchFile(scratch_folder(names[0])))
                total, payloads = spool.extend(payloads), spool.payloads()
            dealt = _with_numbers(payloads, deal(total, splits, seed))
        counts = write_dealt(dealt, writers)
    return written(splits, writers, counts)


def write_dealt(dealt: Iterable[tuple[int, bytes]], writers: Sequence[Writer]) -> list[int]:
    """Give each payload to the writer of its number, and return how many each one got."""
    counts = [0] * len(writers)
    for number, payload in dealt:
        writers[number].write(payload)
        counts[number] += 1
    return counts


def written(splits: Splits | None, writers: Sequence[Writer], counts: list[int]) -> list[Written]:
    """What closed writers published."""
    outputs = zip(splits or [None], writers, counts, strict=True)
    return [Written(name, writer.paths, count) for name, writer, count in outputs]


def _with_numbers(payloads: Iterable[bytes], numbers: Array) -> Iterator[tuple[int, bytes]]:
    remaining = iter(payloads)
    done = 0
    for pair in zip(numbers.data, remaining, strict=False):
        done += 1
        yield pair
    if done < len(numbers) or next(remaining, None) is not None:
        raise ValueError(
            f"the input no longer has the {len(numbers):,} records that were counted in it. "
            "Try again when nothing is writing to it."
        )


def _old_shards(name: str, inputs: Sequence[RecordFile]) -> list[str]:
    """Shards of `name` with any total: new ones would replace them, or be read along with them."""
    folder, base = os.path.split(name)
    beside = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
    local = [os.path.join(folder, shard) for shard in shards_named(base, beside)]
    return [*local, *shards_named(name, (file.name for file in inputs))]
