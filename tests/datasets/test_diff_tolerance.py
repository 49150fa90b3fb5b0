"""`diff` with `atol`, `keep` and `drop`."""

import json
import math

import pytest

import tfrecord_lite as tfr

PAIRINGS = [{}, {"by": "id"}, {"unordered": True}]


@pytest.fixture
def pair(tmp_path):
    def write(a, b):
        for name, records in (("a", a), ("b", b)):
            tfr.write(tmp_path / name, [record | {"id": n} for n, record in enumerate(records)])
        return tmp_path / "a", tmp_path / "b"

    return write


@pytest.mark.parametrize("pairing", PAIRINGS[:2])
@pytest.mark.parametrize(
    ("a", "b", "is_equal", "gap"),
    [
        ([1.0, 2.0], [1.25, 2.5], True, 0.5),
        ([1.0, 2.0], [1.25, 3.0], False, 1),
        ([math.nan, math.inf, 0.0], [math.nan, math.inf, -0.0], True, None),
        (math.nan, 1.0, False, math.inf),
        (math.inf, -math.inf, False, math.inf),
        ([1.0], [1.0, 1.0], False, None),
        (1, 1.0, False, None),
        (tfr.FeatureList([[1.0], [2.0]]), tfr.FeatureList([[1.5], [2.25]]), True, 0.5),
        (tfr.FeatureList([[1.0], [2.0]]), tfr.FeatureList([[1.0, 2.0]]), False, None),
    ],
)
def test_atol(pair, pairing, a, b, is_equal, gap):
    paths = pair([{"x": a}], [{"x": b}])
    result, exact = tfr.diff(*paths, atol=0.5, **pairing), tfr.diff(*paths, **pairing)
    assert (result.equal, exact.equal) == (is_equal, False)
    assert result.float_differences == exact.float_differences == ({"x": gap} if gap else {})
    json.dumps(result.to_dict(), allow_nan=False)


def test_only_keys_beyond_the_tolerance_are_listed(pair):
    result = tfr.diff(*pair([{"x": 1.0, "n": 1}], [{"x": 1.5, "n": 2}]), atol=5)
    assert result.keys == (*result.differences[0].keys,) == ("n",)


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_keep_and_drop_name_keys_of_either_source(pair, pairing):
    paths = pair([{"x": 1, "old": 1}, {"x": 2}], [{"x": 1}, {"x": 2, "new/a": 1}])
    assert tfr.diff(*paths, drop="old,new/*", **pairing).same == 2
    assert tfr.diff(*paths, keep=["x"], **pairing).same == 2
    result = tfr.diff(*paths, keep="x,old", **pairing)
    assert (result.same, result.keys) == (1, ("old",))
    for option in ("keep", "drop"):
        with pytest.raises(ValueError, match="no record has the key 'odl'"):
            tfr.diff(*paths, **{option: "odl"}, **pairing)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"atol": 1, "unordered": True}, "by="), ({"atol": -1}, "0 or"), ({"atol": math.nan}, "0 or")],
)
def test_refusals(pair, options, message):
    with pytest.raises(ValueError, match=message):
        tfr.diff(*pair([{}], [{}]), **options)


def test_the_printed_difference_works_as_the_tolerance(cli, pair):
    paths = pair([{"x": 1.0}, {"x": 1.0}], [{"x": 1.1234}, {"x": 1.01}])
    assert "Floats differ by at most 0.13, in x." in cli("diff", *paths, status=1).stdout
    assert "the same 2 records" in cli("diff", *paths, "--atol", "0.13").stdout


@pytest.mark.extras
@pytest.mark.parametrize("name", ["raccoon/test.record", "roboflow-chess/pieces.tfrecord"])
def test_a_coco_round_trip_keeps_images_boxes_and_classes(cli, corpus, tmp_path, name):
    cli("unpack", "coco", corpus / name, "-o", tmp_path / "coco")
    cli("pack", "coco", tmp_path / "coco", "-o", tmp_path / "back.record")
    command = ["diff", corpus / name, tmp_path / "back.record", "--by", "image/filename"]
    assert "image/object/area: only in B" in cli(*command, status=1).stdout
    keys = "image/encoded,image/object/bbox/*,image/object/class/*"
    cli(*command, "--atol", "1e-6", "--keep", keys)
