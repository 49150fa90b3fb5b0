"""Records for round trips, and a view of them in which every key, kind and bit counts."""

import json
import math
import struct

from hypothesis import strategies as st

import tfrecord_lite as tfr

_VALUES = {
    "int64_list": st.sampled_from([0, 1, -1, 2**63 - 1, -(2**63), 2**53 + 1]) | st.integers(-9, 9),
    "float_list": st.floats(width=32) | st.sampled_from([-0.0, 1.0, math.nan, 7.038531e-26]),
    "bytes_list": st.binary(max_size=4)
    | st.text(max_size=4).map(str.encode)
    | st.sampled_from([b"NaN", b"-Infinity", b"", b"a\0", "\u2028".encode()]),
}
_KEYS = ["a", "a/b", "a#float", "a#no_kind", "$steps", "$base64", "", "é.x", "A"]


def payload_of(context, lists=None):
    """Built by protobuf, from features that are None or (kind, values)."""

    def fill(feature, stored):
        feature.SetInParent()
        if stored is not None:
            getattr(feature, stored[0]).SetInParent()
            getattr(feature, stored[0]).value.extend(stored[1])

    message = tfr.SequenceExample()
    for key, stored in context.items():
        fill(message.context.feature[key], stored)
    for key, steps in (lists or {}).items():
        feature_list = message.feature_lists.feature_list[key]
        for stored in steps:
            fill(feature_list.feature.add(), stored)
    return message.SerializeToString()


@st.composite
def datasets(draw):
    """Each key gets its own kinds and lengths, so that both uniform and mixed columns occur."""

    def features():
        kinds = draw(st.lists(st.sampled_from([*_VALUES]), min_size=1, max_size=2))
        low, high = draw(st.sampled_from([(1, 1), (0, 3), (0, 0)]))
        typed = [
            st.tuples(st.just(kind), st.lists(_VALUES[kind], min_size=low, max_size=high))
            for kind in kinds
        ]
        return st.one_of(*typed, *[st.none()] * draw(st.booleans()))

    def section(values):
        always, sometimes = {}, {}
        for key in draw(st.lists(st.sampled_from(_KEYS), unique=True, max_size=3)):
            (always if draw(st.booleans()) else sometimes)[key] = values()
        return st.fixed_dictionaries(always, optional=sometimes)

    sections = section(features), section(lambda: st.lists(features(), max_size=3))
    payloads = draw(st.lists(st.builds(payload_of, *sections), max_size=5))
    # Enough of them take the vectorised path.
    return payloads * draw(st.sampled_from([1, 17]))


def content(source):
    def stored(feature):
        kind = feature.WhichOneof("kind")
        values = [*getattr(feature, kind).value] if kind else []
        if kind == "float_list":
            values = ["nan" if math.isnan(x) else struct.pack("f", x) for x in values]
        return kind, values

    return [
        (
            {key: stored(feature) for key, feature in message.context.feature.items()},
            {
                key: [*map(stored, steps.feature)]
                for key, steps in message.feature_lists.feature_list.items()
            },
        )
        for message in tfr.read(source, tfr.SequenceExample)
    ]


def plain(source):
    """The records as Python lists, whose reprs tell 1 from 1.0."""

    def value(stored):
        if isinstance(stored, tfr.FeatureList):
            return [*map(value, stored)]
        return stored.tolist() if hasattr(stored, "tolist") else stored and [*stored]

    return [{key: value(stored) for key, stored in row.items()} for row in tfr.read(source)]


def assert_holds(source, expected):
    assert repr(plain(source)) == repr([dict(sorted(row.items())) for row in expected])


def example_files(corpus):
    expected = json.loads((corpus / "expected.json").read_text(encoding="utf-8"))
    names = [name for name in expected if expected[name].get("kind") in ("example", "sequence")]
    assert len(names) > 20
    return [corpus / name for name in names]


def records_that_change_late():
    """Past the first batch, a key appears, one grows, one changes kind and text turns binary."""
    usual = {
        "grows": ("int64_list", [1]),
        "kind": ("int64_list", [2]),
        "text": ("bytes_list", [b"a"]),
    }
    last = {
        "grows": ("int64_list", [1, 2]),
        "kind": ("float_list", [2.0]),
        "text": ("bytes_list", [b"\xff"]),
        "late": ("float_list", []),
    }
    return [payload_of(usual)] * 8200 + [payload_of(last, {"steps": [None]})]
