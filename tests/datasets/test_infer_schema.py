import base64
import io

import numpy as np
import pytest
from hypothesis import given

import tfrecord_lite as tfr
from tests.features.wire_forms import datasets
from tests.frames import framed

RNG = np.random.default_rng(0)


def inferred(records, schema=None):
    return tfr.infer_schema(io.BytesIO(framed([tfr.encode(each, schema) for each in records])))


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
def test_the_tightest_spec_is_chosen(values, spec):
    assert inferred([{"x": value} for value in values]) == {"x": spec}


@pytest.mark.parametrize(
    "spec",
    [
        tfr.Raw("uint8", ("rows", "cols", 3)),
        tfr.Raw("float32", ("height", "width", 3)),
        tfr.Raw("uint8", ("image/height", "image/width", "image/channels")),
        tfr.Image(),
    ],
    ids=str,
)
def test_pictures_are_recognised(spec):
    dtype = getattr(spec, "dtype", "uint8")
    pictures = [RNG.integers(256, size=(rows, 11, 3)).astype(dtype) for rows in (9, 20)]
    assert inferred([{"x": picture} for picture in pictures], {"x": spec})["x"] == spec


def test_large_data_is_sampled_unless_told_otherwise(tmp_path):
    (tmp_path / "a").write_bytes(framed([tfr.encode({"x": 1})]) * 900_000 + framed([b""]))
    assert tfr.infer_schema(tmp_path / "a") == {"x": int}
    assert tfr.infer_schema(tmp_path / "a", sample=False) == {"x": int | None}


def test_payloads_that_are_no_examples_have_no_schema():
    with pytest.raises(tfr.DecodeError, match="read_records"):
        tfr.infer_schema(io.BytesIO(framed([b"\xff"])))
