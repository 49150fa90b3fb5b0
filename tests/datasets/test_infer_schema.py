import base64
import io
import json

import numpy as np
import pytest
from hypothesis import given

import tfrecord_lite as tfr
from tests.features.wire_forms import datasets
from tests.frames import framed

RNG = np.random.default_rng(0)


def inferred(records, schema=None):
    return tfr.infer_schema(io.BytesIO(framed([tfr.encode(each, schema) for each in records])))


def shown(records, schema=None):
    """The words of `describe` for the key "x", and its spec."""
    found = tfr.describe(io.BytesIO(framed([tfr.encode(each, schema) for each in records])))
    return found.keys[-1].values, found.schema["x"]


@given(datasets())
def test_the_schema_reads_the_data_that_it_came_from(dataset):
    _, records, payloads = dataset
    schema = tfr.infer_schema(io.BytesIO(framed(payloads)))
    assert set(schema) == set().union(*records)
    assert len(list(tfr.read(io.BytesIO(framed(payloads)), schema))) == len(payloads)


@pytest.mark.parametrize(
    ("values", "spec"),
    [
        ([1, 2], int),
        ([0.5, None], float | None),
        ([[1, 2], [3, 4]], tfr.FixedLen(int, (2,))),
        ([[1, 2], [3]], tfr.VarLen(int)),
        (["größe", ""], str),
        (["a", b"\xff"], bytes),
        ([np.array(name, "U9").tobytes() for name in ("P_1", "P_22")], tfr.Text("utf-32-le")),
        ([np.array([80, 95, 3], np.int32).tobytes()], bytes),
        ([base64.b64encode(RNG.bytes(400))], bytes),
        ([tfr.FeatureList([1, 2]), tfr.FeatureList([])], tfr.Steps(int)),
    ],
)
def test_the_narrowest_spec_is_chosen(values, spec):
    assert inferred([{"x": value} for value in values]) == {"x": spec}


@pytest.mark.parametrize(
    "spec",
    [
        tfr.Raw("uint8", ("rows", "cols", 3)),
        tfr.Raw("uint8", ("image/height", "image/width", "image/channels")),
        tfr.Image(),
    ],
    ids=str,
)
def test_images_are_recognised(spec):
    dtype = getattr(spec, "dtype", "uint8")
    images = [RNG.integers(256, size=(rows, 11, 3)).astype(dtype) for rows in (9, 20)]
    assert inferred([{"x": image} for image in images], {"x": spec})["x"] == spec


def test_large_data_is_sampled_unless_told_otherwise(tmp_path):
    (tmp_path / "a").write_bytes(framed([tfr.encode({"x": 1})]) * 900_000 + framed([b""]))
    assert tfr.infer_schema(tmp_path / "a") == {"x": int}
    assert tfr.infer_schema(tmp_path / "a", sample=False) == {"x": int | None}


def test_payloads_that_are_not_examples_have_no_schema():
    with pytest.raises(tfr.DecodeError, match="read_records"):
        tfr.infer_schema(io.BytesIO(framed([b"\xff"])))


def pixels(*shape, dtype="uint8"):
    return RNG.integers(256, size=shape).astype(dtype).tobytes()


@pytest.mark.parametrize(
    ("records", "spec"),
    [
        ([{"x": pixels(4, 5, 3), "shape": [4, 5, 3]}] * 2, tfr.Raw("uint8", (4, 5, 3))),
        ([{"x": pixels(4, 5, 3), "shape": [4, 5]}], tfr.Raw("uint8", (4, 5, 3))),
        # The last shape differs, although its length is the same.
        (
            [{"x": pixels(4, 5), "shape": shape} for shape in [[4, 5]] * 99 + [[5, 4]]],
            tfr.Raw("uint8"),
        ),
        (
            [{"x": tfr.FeatureList([pixels(4, 5, dtype="f4")] * 2), "h": 4, "w": 5}, {}],
            tfr.Steps(bytes),
        ),
        ([{"x": pixels(4, 5), "h": 4, "w": 5}, {}], tfr.Raw("uint8", ("h", "w")) | None),
        ([{"x": pixels(8, 8)}, {"x": pixels(70)}], bytes),
        ([{"x": pixels(64), "image": pixels(4, 5), "h": 4, "w": 5}], bytes),
        ([{"x": "0123456789abcdef" * 4}], str),
    ],
)
def test_raw_is_proposed_where_the_image_search_finds_pixels(records, spec):
    assert inferred(records)["x"] == spec
    for record in records:
        tfr.decode(tfr.encode(record), {"x": spec})


@pytest.mark.parametrize(
    ("values", "spec"),
    [
        ([pixels(28, 28)] * 2, tfr.Raw("uint8", (28, 28))),
        ([pixels(32, 32, 3)], tfr.Raw("uint8", (32, 32, 3))),
        ([pixels(9, 9), pixels(10, 10)], tfr.Raw("uint8")),
    ],
)
def test_a_guessed_shape_is_only_shown(values, spec):
    words, element = shown([{"x": value} for value in values])
    assert f"if so, {spec!r}" in words and element is bytes


def test_sixteen_bit_images_keep_their_depth():
    image = RNG.integers(2**16, size=(2, 2, 3), dtype=np.uint16)
    assert inferred([{"x": image}], {"x": tfr.Image(None)}) == {"x": tfr.Image(None)}


def test_a_stray_control_character_does_not_make_text_binary():
    assert inferred([{"x": "plain text " * 20}, {"x": "a\x01"}]) == {"x": str}
    assert inferred([{"x": "plain text"}, {"x": "a\x01"}]) == {"x": bytes}


@pytest.mark.parametrize("times", [1, 30])
def test_describe(times):
    records = [{"n": 1, "both": 1, "s": tfr.FeatureList([[0.5, 2]])}, {"n": 7, "both": "a"}]
    payloads = [*map(tfr.encode, records), b"\xff"] * times
    found = tfr.describe(io.BytesIO(framed(payloads)))
    assert (found.records, found.examples, found.sampled) == (3 * times, 2 * times, False)
    assert (found.decode_error.index, found.payload_sizes) == (2, (1, len(payloads[0])))
    assert found.schema == {"n": int, "s": tfr.Steps(tfr.FixedLen(float, 2))}
    both, number, steps = found.keys
    assert (both.kinds, both.present, both.range) == (("bytes", "int64"), 2 * times, None)
    assert (number.key, number.range, number.mean, number.std) == ("n", (1, 7), 4, 3)
    assert number.values.startswith("1 to 7, mean 4, std 3")
    assert (both.mean, both.counts) == (None, None)
    assert (steps.feature_list, steps.steps, steps.lengths) == (True, (1, 1), (2, 2))
    assert json.loads(json.dumps(found.to_dict())) == found.to_dict()
    assert "KeyDescription(key='n'" in repr(found).splitlines()[2]


def test_describe_stops_at_the_limit_on_keys():
    payloads = [tfr.encode({f"{row}/{n}": n for n in range(100)}) for row in range(101)]
    found = tfr.describe(io.BytesIO(framed(payloads)))
    assert (len(found.keys), found.keys_truncated) == (10_000, True)


@pytest.mark.parametrize(
    ("dtype", "highest", "channels", "has_key"),
    [
        ("float32", 200, 2, False),
        ("float32", 256, 3, False),
        ("float64", 200, 2, True),
        ("uint16", 60_000, 2, True),
        ("int32", 2**30, 1, True),
        ("int32", 2**30, 3, False),
        ("int64", 2**40, 3, True),
    ],
)
def test_the_type_of_raw_pixels_agrees_with_the_size_keys(dtype, highest, channels, has_key):
    spec = tfr.Raw(dtype, ("height", "width", "channels" if has_key else channels))
    images = [RNG.integers(highest, size=(rows, 11, channels)).astype(dtype) for rows in (9, 20)]
    words, element = shown([{"x": image} for image in images], {"x": spec})
    assert f"if so, {spec!r}" in words and element is bytes
