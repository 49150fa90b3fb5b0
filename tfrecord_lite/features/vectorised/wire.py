"""Walking the protobuf structure of many records in lockstep.

Each function takes arrays of positions, one per record or entry, and moves them all at once. Only
the canonical form, which protobuf's own serialisers write, is accepted. Anything else raises
`NonCanonical`, and the reference decoder takes over.
"""

from __future__ import annotations

from itertools import repeat
from typing import NamedTuple

import numpy as np

from tfrecord_lite._arrays import (
    Array,
    Bytes,
    Positions,
    all_below_128,
    all_true,
    offsets_of,
    rows_at,
)
from tfrecord_lite.features.values import BYTES, NO_KIND

FIELD_1, FIELD_2 = 0x0A, 0x12
# This much of a Feature covers its tags and lengths, and a single number.
_OPENING_BYTES = 16
# With fewer lists than this left, a Python loop beats a round of array operations.
_FEW_LISTS = 24


class NonCanonical(Exception):
    """The bytes are not in the canonical form. They may still be valid."""


class Spans(NamedTuple):
    starts: Positions
    ends: Positions


class Items(NamedTuple):
    """The items of many repeated fields, one field after the other. `counts` is per field."""

    counts: Array
    tags: Positions
    ends: Positions


class Features(NamedTuple):
    """The values lie between `starts` and `ends`: a packed run, or the items of a bytes list.

    A short run of numbers also has its size in `short_sizes`, which is otherwise 0, and its first
    eight bytes in `words`. So a single number needs no second visit to the payload.
    """

    kinds: Bytes
    starts: Positions
    ends: Positions
    short_sizes: Bytes
    words: Array


def expect(condition: Array) -> None:
    if not all_true(condition):
        raise NonCanonical


def read_lengths(data: Bytes, tags: Positions) -> tuple[Positions, Positions]:
    """Where the content of the length-delimited field at each tag starts and ends."""
    byte = data[1:].take(tags)
    starts = tags + 2
    ends = starts + byte
    shift = 0
    while not all_below_128(byte):
        shift += 7
        if shift > 28:
            raise NonCanonical
        more = byte >> 7
        byte = data.take(starts) * more
        # Subtracting 1 from this byte removes the continuation bit of the one before.
        ends += ((byte.astype(np.int64) - more) << shift) + more
        starts += more
    return starts, ends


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
    """Split each span into length-delimited fields. `open_items` checks their tags.

    Each round moves every unfinished list on by one item. The result is in the order of the
    bytes, so that later steps read memory from front to back.
    """
    counts = np.zeros(len(starts), np.int64)
    lists = np.flatnonzero(starts < ends)
    tags, stops = starts.take(lists), ends.take(lists)
    rounds = []
    while len(lists) >= _FEW_LISTS:
        rounds.append((lists, tags))
        tags = read_lengths(data, tags)[1]
        unfinished = tags < stops
        if not all_true(unfinished):
            expect(tags <= stops)
            counts[lists] = len(rounds)
            rows = np.flatnonzero(unfinished)
            lists, tags, stops = lists.take(rows), tags.take(rows), stops.take(rows)
    rests = [*map(walk_one, repeat(data.data), tags.tolist(), stops.tolist())]
    counts[lists] = [len(rounds) + len(rest) for rest in rests]

    offsets = offsets_of(counts)
    in_order = np.empty(offsets[-1] + 1, np.int64)
    for number, (walked, tags) in enumerate(rounds):
        in_order[number:][offsets.take(walked)] = tags
    for stop, rest in zip(offsets[lists + 1].tolist(), rests, strict=True):
        in_order[stop - len(rest) : stop] = rest
    item_ends, filled = in_order[1:].copy(), np.flatnonzero(counts)
    item_ends[offsets[1:].take(filled) - 1] = ends.take(filled)
    return Items(counts, in_order[:-1], item_ends)


def walk_one(view: memoryview, tag: int, stop: int) -> list[int]:
    """Where each length-delimited field of one span starts."""
    tags = []
    while tag < stop:
        tags.append(tag)
        start, length, shift = tag + 2, view[tag + 1], 7
        while view[start - 1] >= 0x80 and shift <= 28:
            start, length, shift = start + 1, length + (view[start] - 1 << shift), shift + 7
        tag = start + length
        if view[start - 1] >= 0x80 or tag > stop:
            raise NonCanonical
    return tags


def open_items(data: Bytes, tags: Positions) -> Positions:
    """Where each item's content starts. Every item must be a field 1."""
    expect(data.take(tags) == FIELD_1)
    return read_lengths(data, tags)[0]


def find_keys(data: Bytes, tags: Positions) -> tuple[Positions, Bytes]:
    """The start and the size of each map entry's first field, which should be its key."""
    starts = open_items(data, tags)
    sizes = data[1:].take(starts)
    expect(sizes < 0x80)
    return starts, sizes + 2


def unwrap(data: Bytes, tags: Positions, ends: Positions, tag: int) -> Positions:
    """Where each field's content starts. Every field must have `tag` and stop at its end."""
    starts, field_ends = read_lengths(data, tags)
    expect((field_ends == ends) & (data.take(tags) == tag))
    return starts


def open_features(data: Bytes, tags: Positions, ends: Positions, tag: int) -> Features:
    """The Feature in each of the fields that reach from `tags` to `ends`."""
    # A short Feature opens with six bytes that follow from its size alone, but for the kind:
    # tag, size - 2, kind, size - 4, field 1, size - 6. One comparison checks all six.
    sizes = ends - tags
    fetched = rows_at(data, tags, _OPENING_BYTES)
    openings = fetched.view("<i8")[:, 0].copy()
    kinds = (openings >> 19).astype(np.uint8) & 3
    expected = tag - (2 << 8) + (2 << 16) - (4 << 24) + (FIELD_1 << 32) - (6 << 40)
    openings &= 0xFFFF_FFE7_FFFF
    is_short = openings == sizes * 0x0100_0100_0100 + expected
    is_short &= (sizes < 130) & (kinds != NO_KIND)
    starts = tags + (6 - 2 * (kinds == BYTES).view(np.uint8))
    if not all_true(is_short):
        rows = np.flatnonzero(~is_short)
        kinds[rows], starts[rows] = _open_any_features(data, tags[rows], ends[rows], tag)
    short_sizes = (sizes.astype(np.uint8) - 6) * is_short.view(np.uint8)
    return Features(kinds, starts, ends, short_sizes, fetched[:, 6:14].view("<u8")[:, 0])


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
