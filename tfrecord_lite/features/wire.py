"""Walking the protobuf structure of many records in lockstep.

Each function takes arrays of positions, one a record or entry, and moves them all at once. Only
the form that protobuf's own serialisers write is accepted. Anything else raises `Unusual`, and
the compiled protos take over.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tfrecord_lite.features.values import BYTES, NO_KIND
from tfrecord_lite.framing.spans import Array, Bytes, Positions, offsets_of, words_at

FIELD_1, FIELD_2 = 0x0A, 0x12
# With fewer lists than this left, a Python loop beats a round of array operations.
_FEW_LISTS = 24


class Unusual(Exception):
    """The bytes are not in the usual form. They may still be valid."""


class Spans(NamedTuple):
    starts: Positions
    ends: Positions


class Items(NamedTuple):
    """The items of many repeated fields: all first items, then all second items, and so on."""

    parents: Positions
    tags: Positions
    starts: Positions
    ends: Positions


def expect(condition: Array) -> None:
    if not condition.all():
        raise Unusual


def read_lengths(data: Bytes, tags: Positions) -> tuple[Positions, Positions]:
    """Where the content of the length-delimited field at each tag starts and ends."""
    first = data[1:].take(tags)
    starts = tags + 2
    if first.max(initial=0) < 0x80:
        return starts, starts + first
    lengths = first.astype(np.int64)
    rows = np.flatnonzero(first >= 0x80)
    for shift in (7, 14, 21, 28):
        byte = data.take(starts[rows])
        # Taking 1 from this byte removes the continuation bit of the one before.
        lengths[rows] += (byte.astype(np.int64) - 1) << shift
        starts[rows] += 1
        rows = rows[byte >= 0x80]
        if not len(rows):
            return starts, starts + lengths
    raise Unusual


def split_sections(data: Bytes, starts: Positions, ends: Positions) -> tuple[Spans, Spans]:
    """The content of each record's features, and of its feature lists; empty where it has none."""
    sections = []
    position = starts
    for tag in (FIELD_1, FIELD_2):
        rows = np.flatnonzero((position < ends) & (data.take(position) == tag))
        section = Spans(position.copy(), position.copy())
        section.starts[rows], section.ends[rows] = read_lengths(data, position[rows])
        expect(section.ends <= ends)
        sections.append(section)
        position = section.ends
    expect(position == ends)
    return sections[0], sections[1]


def walk_items(data: Bytes, starts: Positions, ends: Positions) -> Items:
    """Split each span into the values of its repeated field 1."""
    return _joined(_rounds(data, starts, ends))


def walk_items_in_order(data: Bytes, starts: Positions, ends: Positions) -> tuple[Array, Items]:
    """How many items each span has, and the items, span by span."""
    rounds = _rounds(data, starts, ends)
    items = _joined(rounds)
    counts = np.bincount(items.parents, minlength=len(starts))
    # A full round gives each of its lists the next item. The last gives them all the rest.
    next_place = offsets_of(counts)[:-1]
    order = np.empty(len(items.parents), np.int64)
    done = 0
    for parents in (each.parents for each in rounds[:-1]):
        order[next_place[parents]] = np.arange(done, done + len(parents))
        next_place[parents] += 1
        done += len(parents)
    rest = rounds[-1].parents
    ranks = np.arange(len(rest)) - np.searchsorted(rest, rest)
    order[next_place[rest] + ranks] = np.arange(done, done + len(rest))
    return counts, Items(*(part.take(order) for part in items))


def _joined(rounds: list[Items]) -> Items:
    return Items(*map(np.concatenate, zip(*rounds, strict=True)))


def _rounds(data: Bytes, starts: Positions, ends: Positions) -> list[Items]:
    parents = np.flatnonzero(starts < ends)
    tags, stops = starts.take(parents), ends.take(parents)
    rounds = []
    while len(parents) >= _FEW_LISTS:
        expect(data.take(tags) == FIELD_1)
        item_starts, item_ends = read_lengths(data, tags)
        rounds.append(Items(parents, tags, item_starts, item_ends))
        tags = item_ends
        unfinished = tags < stops
        if not unfinished.all():
            expect(tags <= stops)
            parents, tags, stops = parents[unfinished], tags[unfinished], stops[unfinished]
    return [*rounds, _walk_one_by_one(data, parents, tags, stops)]


def _walk_one_by_one(data: Bytes, parents: Positions, tags: Positions, stops: Positions) -> Items:
    view = data.data
    found: list[int] = []
    for parent, tag, stop in zip(parents.tolist(), tags.tolist(), stops.tolist(), strict=True):
        while tag < stop:
            start, length, shift = tag + 2, view[tag + 1], 7
            while view[start - 1] >= 0x80 and shift <= 28:
                start, length, shift = start + 1, length + (view[start] - 1 << shift), shift + 7
            if view[tag] != FIELD_1 or view[start - 1] >= 0x80 or start + length > stop:
                raise Unusual
            found += (parent, tag, start, start + length)
            tag = start + length
    return Items(*np.array(found, np.int64).reshape(-1, 4).T)


def unwrap(data: Bytes, tags: Positions, ends: Positions, tag: int) -> Positions:
    """Where the content starts, of fields that have this tag and must reach exactly to `ends`."""
    starts, field_ends = read_lengths(data, tags)
    expect((field_ends == ends) & (data.take(tags) == tag))
    return starts


def open_features(
    data: Bytes, tags: Positions, ends: Positions, tag: int
) -> tuple[Bytes, Positions]:
    """The kind of the Feature in each field, and where its values start. They reach to `ends`.

    The values are a packed run for numbers, and the items of a repeated field for bytes.
    """
    # A short Feature opens with six bytes that follow from its size alone, but for the kind:
    # tag, size - 2, kind, size - 4, field 1, size - 6. One comparison checks all six.
    sizes = ends - tags
    words = words_at(data, "V8")[tags].view("<i8")
    kinds = (words >> 19).astype(np.uint8) & 3
    opening = tag - (2 << 8) + (2 << 16) - (4 << 24) + (FIELD_1 << 32) - (6 << 40)
    is_short = (words & 0xFFFF_FFE7_FFFF) == sizes * 0x0100_0100_0100 + opening
    is_short &= (sizes < 130) & (kinds != NO_KIND)
    starts = tags + (6 - 2 * (kinds == BYTES).view(np.uint8))
    if not is_short.all():
        rows = np.flatnonzero(~is_short)
        kinds[rows], starts[rows] = _open_any_features(data, tags[rows], ends[rows], tag)
    return kinds, starts


def _open_any_features(
    data: Bytes, tags: Positions, ends: Positions, tag: int
) -> tuple[Bytes, Positions]:
    starts = unwrap(data, tags, ends, tag)
    kinds = np.zeros(len(tags), np.uint8)

    typed = np.flatnonzero(starts < ends)
    list_tags = data.take(starts[typed])
    kinds[typed] = list_tags >> 3
    starts[typed], list_ends = read_lengths(data, starts[typed])
    expect((list_tags & 0xE7 == 2) & (list_tags != 2) & (list_ends == ends[typed]))

    packed = np.flatnonzero((kinds > BYTES) & (starts < ends))
    starts[packed] = unwrap(data, starts[packed], ends[packed], FIELD_1)
    return kinds, starts
