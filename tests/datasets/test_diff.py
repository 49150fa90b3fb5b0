import io
import json
import os
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrecord_lite as tfr

MODES = [{}, {"by": "id"}, {"unordered": True}]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def compare(a, b, **options):
    tfr.write("a", a)
    tfr.write("b", b)
    return tfr.diff("a", "b", **options)


def counts(result):
    return result.same, result.changed, result.only_in_a, result.only_in_b


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("copies", [1, 20])
def test_values_are_compared_and_not_bytes(mode, copies):
    nans = {"x": [np.nan, 1.0], "steps": tfr.FeatureList([[np.nan]])}
    plain = tfr.encode({"id": 1} | nans)
    reordered = tfr.encode(nans) + tfr.encode({"id": 1})
    other_nan = plain.replace(b"\0\0\xc0\x7f", b"\1\0\xc0\xff")
    unpacked = b"\n\x0c\n\n\n\x02id\x12\x04\x1a\x02\x08\x02"
    assert len({plain, reordered, other_nan}) == 3
    a = [plain, plain, {"id": 2}, b""] * copies
    b = [reordered, other_nan, unpacked, b"\n\0\x12\0"] * copies
    assert counts(compare(a, b, **mode)) == (4 * copies, 0, 0, 0)
    assert compare([*a, b"\xff"], [*b, b"\xff"], **mode).equal


@pytest.mark.parametrize(
    ("a", "b", "how"),
    [
        (2**62, 2**62 + 1, f"{2**62} in A, {2**62 + 1} in B"),
        (1, 1.0, "1 int64 value (1) in A, 1 float value (1.0) in B"),
        (0.0, -0.0, "0.0 in A, -0.0 in B"),
        (np.nan, np.inf, "nan in A, inf in B"),
        ([1, 2, 3], [1, 3, 2], "2 of 3 values, first at position 1: 2 in A, 3 in B"),
        ("é", b"\xff", "'é' in A, b'\\xff' in B"),
        ("x" * 50, "x" * 49 + "yz", "50 bytes in A and 51 in B; from byte 49, 'x' and 'yz'"),
        (tfr.BytesList(), ..., "only in A"),
        (..., None, "only in B"),
        (tfr.FeatureList([[1], [2]]), tfr.FeatureList([[1], [3]]), "step 1: 2 in A, 3 in B"),
        (tfr.FeatureList([[1, 2]]), tfr.FeatureList([[1], [2]]), "steps is 1 in A and 2 in B"),
        (1, tfr.FeatureList([[1]]), "a context feature only in A; a feature list only in B"),
    ],
)
def test_each_difference_is_found_and_explained(a, b, how):
    a, b = ([{"id": 0}, {"id": 1} | ({} if v is ... else {"v": v})] for v in (a, b))
    for mode in MODES[:2]:
        result = compare(a, b, **mode)
        [difference] = result.differences
        assert (counts(result), result.keys, result.equal) == ((1, 1, 0, 0), ("v",), False)
        assert (difference.a, difference.b) == (("a", 1), ("b", 1))
        assert how in difference.keys["v"]
    result = compare(a, b[::-1], unordered=True)
    assert (counts(result), result.keys) == ((1, 0, 1, 1), ("v",))
    assert [(each.a, each.b) for each in result.differences] == [(("a", 1), None), (None, ("b", 0))]


def test_differences_outside_the_features():
    example = tfr.encode({"id": 1})
    result = compare([b"\x08\x01", b"\xff", example], [b"\x08\x02", example, example + b"\x18\x01"])
    assert (counts(result), result.keys) == ((0, 3, 0, 0), ())
    notes = ["not Examples", "only the payload in B", "fields outside"]
    assert all(note in each.note for note, each in zip(notes, result.differences, strict=True))


@settings(max_examples=settings().max_examples // 3)
@given(*[st.lists(st.tuples(st.integers(0, 5), st.integers(0, 1)), max_size=25)] * 2)
@pytest.mark.filterwarnings("ignore:The key 'id' is not unique")
def test_the_counts_agree_with_counters(a, b):
    records = [[{"id": key, "v": value} for key, value in side] for side in (a, b)]
    same, shared = sum(x == y for x, y in zip(a, b, strict=False)), min(len(a), len(b))
    assert counts(compare(*records)) == (same, shared - same, len(a) - shared, len(b) - shared)

    same = (Counter(a) & Counter(b)).total()
    assert counts(tfr.diff("a", "b", unordered=True)) == (same, 0, len(a) - same, len(b) - same)
    paired = (Counter(key for key, _ in a) & Counter(key for key, _ in b)).total()
    expected = (same, paired - same, len(a) - paired, len(b) - paired)
    assert counts(tfr.diff("a", "b", by="id")) == expected


def test_keys_that_repeat_or_are_absent_are_reported():
    a, b = ([{"id": 1, "v": n + shift} for n in range(2)] for shift in (0, 10))
    with pytest.warns(UserWarning, match="not unique"):
        result = compare(a, b, by="id")
    assert [each.keys["v"] for each in result.differences] == ["0 in A, 10 in B", "1 in A, 11 in B"]
    with pytest.warns(UserWarning, match="no key 'id' cannot be paired: 2"):
        result = compare([{"id": 1}, {"v": 1}, b"\xff"], [{"v": 1}, {"id": 1}, {"v": 2}], by="id")
    assert counts(result) == (2, 0, 1, 1)
    with pytest.raises(ValueError, match="Did you mean 'id'"):
        tfr.diff("a", "a", by="ID")


@pytest.mark.parametrize("mode", MODES[1:])
def test_the_result_does_not_depend_on_the_memory_or_on_streams(folder, mode):
    a = [{"id": n, "v": n % 500} for n in range(3000)] + [{"id": -1}] * 1000
    b = [{"id": n, "v": n % 499} for n in range(3100, 5, -1)] + [{"id": -1}] * 1000
    result = compare(a, b, max_listed=8, **mode)
    assert [each.a[1] for each in result.differences] == [0, 1, 2, 3, 4, 5, 499, 500]
    assert tfr.diff("a", "b", max_listed=8, memory_bytes=400_000, temp_dir=folder, **mode) == result
    streams = [io.BytesIO((folder / name).read_bytes()) for name in "ab"]
    assert counts(tfr.diff(*streams, memory_bytes=400_000, **mode)) == counts(result)
    assert sorted(os.listdir()) == ["a", "b"]


@pytest.mark.filterwarnings("ignore:The key 'id' is not unique")
@pytest.mark.parametrize("mode", MODES)
def test_files_larger_than_memory_that_differ_everywhere(mode):
    for name in "ab":
        tfr.write(name, ({"id": n % 2, "v": name * 50_000} for n in range(2000)))
    tracemalloc.start()
    try:
        result = tfr.diff("a", "b", memory_bytes=8 << 20, **mode)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (result.changed + result.only_in_a, result.keys) == (2000, ("v",))
    assert peak < os.path.getsize("a") / 2


def test_a_result_is_not_mistaken_for_a_truth_value():
    with pytest.raises(TypeError, match="equal"):
        bool(compare([], []))


def test_the_command(cli):
    compare([{"id": 1, "\x1b[2J": 1}, {"id": 2}], [{"id": 3}, {"id": 1, "\x1b[2J": 2}])
    with open("a", "rb") as stream:
        assert cli("diff", "a", "-", stdin=stream).stdout == "Both hold the same 2 records.\n"
    assert cli("diff", "a", "b", "--by", "id", status=1).stdout.splitlines() == [
        "changed: a, record 0 and b, record 1 (id = 1)",
        "  \\x1b[2J: 1 in A, 2 in B",
        "only in A: a, record 1 (id = 2)",
        "only in B: b, record 0 (id = 3)",
        "Records: 0 the same, 1 changed, 1 only in A, 1 only in B.",
        "Keys that differ: \\x1b[2J",
    ]
    result = json.loads(cli("diff", "a", "b", "--json", status=1).stdout)
    assert (result["equal"], result["changed"], result["differences"][1]["b"]) == (
        False,
        2,
        ["b", 1],
    )
    assert "only once" in cli("diff", "-", "-", status=2, input="").stderr
