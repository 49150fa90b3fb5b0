"""What is written reads back or is refused, and no guess decides a value."""

import base64
import io
from typing import get_args

import numpy as np
import pytest
from PIL import Image

import tfrecord_lite as tfr
from tfrecord_lite.features.specs import ImageFormat, ImageMode
from tfrecord_lite.protos.tensor_pb2 import TensorProto


@pytest.mark.parametrize("value", [2.0**24 + 1, -1.7e9 - 0.5, 2.0**63 - 1024])
def test_a_large_float_changes_only_if_a_spec_asks(value, tmp_path):
    for form in (value, np.float64(value), [0.5, value], [1, value], np.array([np.nan, value])):
        with pytest.raises(tfr.EncodeError, match="float to round"):
            tfr.encode({"x": form})
    with tfr.Writer(tmp_path / "a") as writer, pytest.raises(tfr.EncodeError, match="row 1"):
        writer.write_batch({"x": np.array([0.5, value])})
    assert tfr.decode(tfr.encode({"x": value}, {"x": float}))["x"] == np.float32(value)


def test_ordinary_rounding_is_silent(recwarn):
    values = [0.1, 2.0**24 - 0.25, 2.0**40, 1e30, float("inf")]
    assert np.array_equal(tfr.decode(tfr.encode({"x": values}))["x"], np.float32(values))
    assert not recwarn


@pytest.mark.parametrize("format", [name for name in get_args(ImageFormat) if name != "jpeg"])
def test_an_image_spec_reads_back_what_it_writes_or_refuses(format):
    random, kept = np.random.default_rng(0), 0
    for mode in (None, *get_args(ImageMode)):
        schema = {"x": tfr.Image(mode, format=format)}
        for dtype in ("u1", "<u2", ">u2", "i2", "i4", "f4"):
            for channels in (1, 2, 3, 4):
                low, high = (-300, 300) if dtype[0] in "if" else (0, np.iinfo(dtype).max)
                pixels = random.uniform(low, high, (19, 17, channels)).astype(dtype)
                try:
                    payload = tfr.encode({"x": pixels}, schema)
                except tfr.EncodeError:
                    continue
                read = np.atleast_3d(tfr.decode(payload, schema)["x"])
                # Grey may come back as three equal channels, and an alpha may be added.
                read = read[..., [0, -1] if channels == 2 else slice(channels)]
                assert np.array_equal(read, pixels), (mode, dtype, channels)
                kept += 1
    assert kept


@pytest.mark.parametrize("spec", [str, tfr.Text("utf-32-le"), tfr.Text("utf-16")])
def test_a_text_spec_reads_back_what_it_writes_or_refuses(spec):
    random, kept = np.random.default_rng(0), 0
    for _ in range(200):
        text = "".join("a\0\0é"[index] for index in random.integers(4, size=random.integers(6)))
        try:
            payload = tfr.encode({"x": text}, {"x": spec})
        except tfr.EncodeError:
            continue
        assert tfr.decode(payload, {"x": spec})["x"] == text
        kept += 1
    assert kept > 50


def test_a_numpy_string_is_refused_in_any_row(tmp_path):
    tfr.write(tmp_path / "a", [{"x": "plain"}, {"x": np.array("Oslo").tobytes()}])
    with pytest.raises(tfr.DecodeError, match="utf-32-le"):
        list(tfr.read_batches(tmp_path / "a", {"x": str}))


@pytest.mark.parametrize("mode", [None, "I;16", "I", "F"])
def test_a_big_endian_tiff_keeps_its_values(mode):
    file = io.BytesIO()
    Image.frombytes("I;16B", (2, 1), b"\x01\x02\xf0\x00").save(file, "TIFF")
    read = tfr.decode(tfr.encode({"x": file.getvalue()}), {"x": tfr.Image(mode)})["x"]
    assert read.tolist() == [[0x102, 0xF000]] and read.dtype.isnative


@pytest.mark.parametrize("stated", ["jpg", "JPEG", ".jpg", "image/jpeg", "jfif"])
def test_an_image_keeps_the_format_that_its_record_states(tmp_path, stated):
    record = {"image/encoded": np.zeros((8, 8, 3), np.uint8), "image/format": stated}
    schema = {"image/encoded": tfr.Image(format="jpeg"), "image/format": str}
    tfr.write(tmp_path / "a", [record], schema)
    assert tfr.infer_schema(tmp_path / "a") == schema
    with pytest.raises(tfr.EncodeError, match="format='jpeg'"):
        tfr.encode(record, schema | {"image/encoded": tfr.Image()})


@pytest.mark.parametrize("buffer", [bytes, bytearray, memoryview])
def test_an_encoded_image_is_written_unchanged_in_any_format(buffer):
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG")
    record = {"image/encoded": buffer(file.getvalue()), "image/format": "jpeg"}
    payload = tfr.encode(record, {"image/encoded": tfr.Image(), "image/format": str})
    assert tfr.decode(payload)["image/encoded"] == [file.getvalue()]


@pytest.mark.parametrize("format", ["png", "tiff", "webp"])
def test_an_inferred_schema_keeps_the_alpha_channel(tmp_path, format):
    pixels = np.arange(64, dtype=np.uint8).reshape(4, 4, 4)
    tfr.write(tmp_path / "a", [{"x": pixels}], {"x": tfr.Image(None, format=format)})
    [record] = tfr.read(tmp_path / "a", tfr.infer_schema(tmp_path / "a"))
    assert np.array_equal(record["x"], pixels)


def test_the_advice_for_base64_works_without_padding(tmp_path):
    data = bytes(range(200))
    value = base64.urlsafe_b64encode(data).rstrip(b"=")
    tfr.write(tmp_path / "a", [{"x": value}])
    advice = tfr.describe(tmp_path / "a").keys[0].values.split("; ")[-1]
    assert eval(advice.removesuffix(" decodes it"), {"base64": base64, "value": value}) == data


def test_map_keeps_the_unknown_fields_beside_the_keys(tmp_path):
    def payload(values):
        unknown = b"\x1a\x03abc"
        features = tfr.encode(values)[2:] + unknown
        return bytes([0x0A, len(features)]) + features + unknown

    tfr.write(tmp_path / "in", [payload({"a": 1, "c": 3})])
    tfr.copy(tmp_path / "in", tmp_path / "out", map=lambda record: {"b": 2, "c": 4})
    assert list(tfr.read_records(tmp_path / "out")) == [payload({"a": 1, "b": 2, "c": 4})]


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_the_extreme_integers_do_not_wrap_in_resizing(dtype):
    for value in (np.iinfo(dtype).min, np.iinfo(dtype).max):
        fitted = tfr.fit_images([np.full((4, 4), value, dtype)], (2, 2), "stretch")
        assert fitted.ravel().tolist() == pytest.approx([value] * 4, rel=1e-6)


def test_floats_do_not_become_infinite_in_resizing():
    with pytest.raises(ValueError, match="float32, which cannot hold"):
        tfr.fit_images([np.full((4, 4), -1e300)], (2, 2), "stretch")


def test_a_guess_is_shown_but_is_not_in_the_schema(tmp_path):
    scan = np.arange(-32, 32, dtype="<i2").tobytes()
    vector = np.linspace(-1, 2, 768, dtype="<f4").tobytes()
    tfr.write(tmp_path / "a", [{"image": scan, "height": 8, "width": 8}])
    tfr.write(tmp_path / "b", [{"vector": vector}])
    assert tfr.infer_schema(tmp_path / "a")["image"] is bytes
    assert " int16 (the type is a guess)" in tfr.describe(tmp_path / "a").keys[1].values
    assert tfr.infer_schema(tmp_path / "b") == {"vector": bytes}


def test_infer_schema_refuses_a_key_of_two_kinds(tmp_path):
    tfr.write(tmp_path / "a", [tfr.encode({"odd": 1}), tfr.encode({"odd": "1"})])
    with pytest.raises(tfr.DecodeError, match="'odd' holds values of two kinds"):
        tfr.infer_schema(tmp_path / "a")


def test_bfloat16_is_shown_by_its_name_and_read_as_float32(tmp_path):
    tensor = TensorProto(dtype=14, tensor_shape={"dim": [{"size": 1}]}, half_val=[0x4040])
    tfr.write(tmp_path / "a", [{"x": tensor.SerializeToString()}])
    found = tfr.describe(tmp_path / "a")
    assert "bfloat16 [1]" in found.keys[0].values
    assert next(tfr.read(tmp_path / "a", found.schema))["x"].tolist() == [3]
