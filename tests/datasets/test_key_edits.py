import os

import numpy as np
import pytest

import tfrecord_lite as tfr

RECORD = {"id": 1, "image/a": 2, "image/b/c": 3, "x[0]?": 4, "steps": tfr.FeatureList([[5], [6]])}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tfr.write("in", [RECORD])


def edited(**options):
    tfr.copy("in", "out", overwrite=True, **options)
    return {key: np.ravel(value).tolist() for key, value in next(tfr.read("out")).items()}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"keep": "id, steps"}, {"id": [1], "steps": [5, 6]}),
        ({"keep": ["image/*"]}, {"image/a": [2], "image/b/c": [3]}),
        ({"keep": "i*", "drop": "*/c"}, {"id": [1], "image/a": [2]}),
        ({"keep": "x[0]?"}, {"x[0]?": [4]}),
        ({"drop": "*"}, {}),
        ({"keep": "steps", "rename": {"steps": "s"}}, {"s": [5, 6]}),
        ({"keep": "image/a", "rename": {"image/a": "id"}}, {"id": [2]}),
        (
            {"keep": "id,steps", "rename": {"id": "steps", "steps": "id"}},
            {"id": [5, 6], "steps": [1]},
        ),
        ({"where": "id = 1", "keep": "image/a"}, {"image/a": [2]}),
    ],
)
def test_edits(options, expected):
    assert edited(**options) == expected


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"rename": {"id": "image/a"}}, "in, record 0: cannot rename 'id' to 'image/a'"),
        ({"rename": {"id": "steps"}}, "that key exists"),
        ({"rename": {"id": "n", "steps": "n"}}, "cannot rename both"),
        ({"rename": {"id": "n"}, "keep": "n"}, "names that the source has"),
        ({"rename": {"step": "s"}}, "Did you mean 'steps'"),
        ({"keep": "id,step"}, "Did you mean 'steps'"),
        ({"keep": "picture/*"}, "no record has the key 'picture/\\*'"),
        ({"drop": "step"}, "Did you mean 'steps'"),
        ({"drop": "mask"}, "'mask'.*leave it out"),
        ({"drop": "step", "limit": 1}, "Did you mean 'steps'"),
        ({"keep": "id,step", "sample_size": 1}, "Did you mean 'steps'"),
        ({"keep": []}, "names no key"),
    ],
)
def test_a_mistake_writes_nothing(options, problem):
    with pytest.raises(ValueError, match=problem):
        tfr.copy("in", "out", **options)
    assert os.listdir() == ["in"]


def test_other_values_keep_their_bits():
    bits = np.array([0x7FA00001, 0xFFC12345, 0x80000000, 1], "<u4")
    floats = tfr.encode({"f": np.arange(1, 5, dtype=np.float32)})
    floats = floats.replace(np.arange(1, 5, dtype="<f4").tobytes(), bits.tobytes())
    rest = {"big": 2**63 - 1, "empty": tfr.BytesList(), "none": None}
    # Concatenated Examples are merged, so this one is not in the usual form.
    untouched = tfr.encode({"z": 1}) + tfr.encode({"a": 2})
    tfr.write("in", [floats + tfr.encode(rest | {"gone": 1}), untouched])
    tfr.copy("in", "out", drop="gone", rename={"f": "g"})
    first, second = tfr.read_records("out")
    assert bits.tobytes() in first
    assert second == untouched
    record = tfr.decode(first)
    assert [*record] == ["big", "empty", "g", "none"]
    assert (record["big"], record["empty"], record["none"]) == (2**63 - 1, [], None)


def test_a_removed_key_is_gone_even_if_its_entry_has_an_unknown_field():
    entry = tfr.encode({"secret": "hidden"})[4:] + b"\x18\x01"
    features = b"\n" + bytes([len(entry)]) + entry
    tfr.write("in", [b"\n" + bytes([len(features)]) + features + tfr.encode({"id": 1})])
    assert edited(drop="secret") == {"id": [1]}
    assert b"hidden" not in next(tfr.read_records("out"))


def test_other_messages_cannot_be_edited():
    tfr.write("in", [RECORD, b"\x08\x01"])
    with pytest.raises(tfr.DecodeError, match="in, record 1: "):
        tfr.copy("in", "out", drop="id")
