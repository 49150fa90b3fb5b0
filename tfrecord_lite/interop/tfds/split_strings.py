"""TFDS's split strings, such as "train[:10%]+test", and the records that they select."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

_PART = re.compile(r"([^\[\]]+?)\s*(?:\[(.*)\])?")
_BOUND = re.compile(r"\s*(?:(-?[\d_.]+)\s*(%|shard)?)?\s*")


class Part(NamedTuple):
    """A split or a slice of it: what stands between two `+`. `unit` is "", "%" or "shard"."""

    text: str
    split: str
    start: float | None = None
    stop: float | None = None
    unit: str = ""

    @property
    def is_whole(self) -> bool:
        return self.start is None and self.stop is None

    def shard_slices(self, lengths: Sequence[int]) -> dict[int, slice]:
        """For shards of these lengths, the records to take from each shard that has any."""
        if self.is_whole:
            return dict.fromkeys(range(len(lengths)), slice(None))
        records = self._records(lengths)
        slices = {}
        for number, (first, end) in enumerate(pairwise(accumulate(lengths, initial=0))):
            if max(records.start, first) < min(records.stop, end):
                stop = records.stop - first if records.stop < end else None
                slices[number] = slice(max(records.start - first, 0), stop)
        return slices

    def _records(self, lengths: Sequence[int]) -> range:
        total = sum(lengths)
        bounds: list[int | None] = []
        for bound in (self.start, self.stop):
            if bound is None:
                bounds.append(None)
            elif self.unit == "%":
                # The order of these operations decides how TFDS rounds a half.
                bounds.append(round(bound * total / 100))
            elif self.unit == "shard":
                bounds.append(sum(lengths[: int(bound)]))
            elif abs(bound) <= total:
                bounds.append(int(bound))
            else:
                raise ValueError(
                    f"{self.text!r} is out of range: the split has {total:,} records. Use a "
                    "smaller number, or a percentage."
                )
        return range(total)[bounds[0] : bounds[1]]


def parse_split_string(text: str, splits: Collection[str], dataset: str) -> list[Part]:
    """The parts of a split string, in its order. `splits` are the names that `dataset` has."""
    if not isinstance(text, str):
        raise TypeError(f'split is one string, such as "train" or "train+test", not {text!r}')
    if text in splits:
        return [Part(text, text)]
    parts = []
    for term in map(str.strip, text.split("+")):
        if term == "all":
            parts += [Part(name, name) for name in splits]
            continue
        try:
            part = _parse_part(term)
        except ValueError:
            raise ValueError(
                f"cannot parse the split {text!r}. Give a name, or a slice such as 'train[:100]', "
                "'train[10%:20%]' or 'train[:2shard]'. Join several with '+'. A slice has one "
                "unit, and a percentage is from -100 to 100."
            ) from None
        if part.split not in splits:
            hint = " 'all' cannot be sliced: slice each split." if part.split == "all" else ""
            raise ValueError(
                f"{dataset} has no split {part.split!r}, only {', '.join(map(repr, splits))}.{hint}"
            )
        parts.append(part)
    return parts


def _parse_part(text: str) -> Part:
    match = _match(_PART, text)
    if match[2] is None:
        return Part(text, match[1])
    bounds = [_match(_BOUND, bound).groups("") for bound in match[2].split(":")]
    # A unit on one bound applies to both.
    [unit] = {unit for _, unit in bounds if unit} or {""}
    numbers = [(float if unit == "%" else int)(number) if number else None for number, _ in bounds]
    if unit == "%" and any(abs(number or 0) > 100 for number in numbers):
        raise ValueError(text)
    if unit == "shard" and len(numbers) == 1:
        numbers.append((numbers[0] or 0) + 1)
    start, stop = numbers
    # TFDS reads a stop of 0 shards as the end, which is what makes "[-1shard]" the last shard.
    return Part(text, match[1], start, None if (unit, stop) == ("shard", 0) else stop, unit)


def _match(pattern: re.Pattern[str], text: str) -> re.Match[str]:
    if match := pattern.fullmatch(text):
        return match
    raise ValueError(text)
