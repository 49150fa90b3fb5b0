"""Examples written byte by byte, in the canonical wire form and in every other valid one."""

import struct

import numpy as np
from hypothesis import strategies as st

import tfrecord_lite as tfr

INTS = st.one_of(
    st.integers(0, 127),
    st.integers(-(2**63), 2**63 - 1),
    st.sampled_from([2 ** (7 * n) - d for n in range(1, 9) for d in (0, 1)] + [-1, -(2**63)]),
)
ELEMENTS = {
    "int": INTS,
    "float": st.floats(width=32),
    "bytes": st.binary(max_size=12) | st.sampled_from([b"", b"a\0", b"\n" * 130, bytes(20_000)]),
}
KEYS = st.sampled_from(["", "a", "b", "ключ", "image/object/bbox/xmin", "image/object/bbox/xmax"])
KEYS |= st.sampled_from(["a\0", "k" * 125, "k" * 200])
_NUMBERS = {"bytes": 1, "float": 2, "int": 3}
_UNKNOWN_FIELD = b"\x78\x01"
ODDITIES = ["unpacked", "split", "padded", "unknown", "value first", "duplicate", "two sections"]


def varint(value, padded=False):
    value %= 2**64
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    groups += [0] * (padded and len(groups) < 4)
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def field(number, body, padded=False):
    return bytes([number << 3 | 2]) + varint(len(body), padded) + body


def feature(kind, values, oddity=None):
    if kind is None:
        return b""
    padded = oddity == "padded"
    if kind == "bytes":
        body = b"".join(field(1, value, padded) for value in values)
    else:
        items = [struct.pack("<f", v) if kind == "float" else varint(v, padded) for v in values]
        if oddity == "unpacked":
            body = b"".join((b"\x0d" if kind == "float" else b"\x08") + item for item in items)
        else:
            runs = [items[:1], items[1:]] if oddity == "split" else [items] * bool(items)
            body = b"".join(field(1, b"".join(run), padded) for run in runs)
    unknown = _UNKNOWN_FIELD if oddity == "unknown" else b""
    return field(_NUMBERS[kind], body + unknown, padded) + unknown


def entry(key, value, oddity=None):
    parts = [field(1, key.encode()), field(2, value, oddity == "padded")]
    body = b"".join(parts[::-1] if oddity == "value first" else parts)
    earlier = field(1, parts[0] + field(2, b"")) if oddity == "duplicate" else b""
    return earlier + field(1, body + _UNKNOWN_FIELD if oddity == "unknown" else body)


def payload(context, lists, oddity=None):
    """`context` maps a key to (kind, values), and `lists` a key to a list of those."""
    entries = [entry(key, feature(*stored, oddity), oddity) for key, stored in context.items()]
    steps = [
        entry(key, b"".join(field(1, feature(*step, oddity)) for step in stored), oddity)
        for key, stored in lists.items()
    ]
    sections = [entries[:1], entries[1:]] if oddity == "two sections" else [entries]
    body = b"".join(field(1, b"".join(section)) for section in sections if section)
    return body + (field(2, b"".join(steps)) if steps else b"")


@st.composite
def datasets(draw, oddities=()):
    """The layout (key to kind and whether it has steps), the records, and their payloads.

    A few drawn records are repeated, since only a batch of some size takes the vectorised path.
    """
    kinds = st.tuples(st.sampled_from(list(ELEMENTS)), st.sampled_from([False, False, True]))
    layout = draw(st.dictionaries(KEYS, kinds, min_size=1, max_size=4))

    def stored(kind):
        values = st.lists(ELEMENTS[kind], max_size=4)
        values |= st.tuples(values, st.sampled_from([1, 40])).map(lambda pair: pair[0] * pair[1])
        return st.tuples(st.just(kind), values) | st.just((None, []))

    distinct = []
    for _ in range(draw(st.integers(1, 4))):
        context, lists = {}, {}
        for key in draw(st.permutations(list(layout)))[draw(st.integers(0, 1)) :]:
            kind, has_steps = layout[key]
            if has_steps:
                lists[key] = draw(st.lists(stored(kind), max_size=3))
            else:
                context[key] = draw(stored(kind))
        oddity = draw(st.sampled_from([None, *oddities]))
        distinct.append((context | lists, payload(context, lists, oddity)))
    size = draw(st.sampled_from([3, 17, 60]))
    chosen = draw(st.randoms(use_true_random=True)).choices(distinct, k=size)
    return layout, [record for record, _ in chosen], [encoded for _, encoded in chosen]


def plain(value):
    """Anything that a reader gives, in a form that `==` compares exactly, kinds and NaN too."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tfr.Ragged):
        return [plain(row) for row in value]
    if isinstance(value, list | tuple):
        return (type(value).__name__, [plain(item) for item in value])
    if isinstance(value, np.ndarray):
        return (value.dtype.str, value.shape, repr(value.tolist()))
    return repr(value)


def expected(stored):
    """What `read` without a schema should give for one of the drawn values."""
    if isinstance(stored, list):
        return tfr.FeatureList(map(expected, stored))
    kind, values = stored
    if kind in ("int", "float"):
        return np.array(values, {"int": np.int64, "float": np.float32}[kind])
    return None if kind is None else tfr.BytesList(values)
