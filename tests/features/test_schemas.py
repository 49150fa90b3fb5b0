import io
import warnings
from collections import deque

import numpy as np
import PIL.Image
import pytest

import tfrecord_lite as tfr
from tests.features.wire_forms import plain
from tests.frames import framed
from tfrecord_lite import FeatureList, FixedLen, Image, Raw, Steps, Tensor, Text, VarLen

PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)


def encoded(image, format="png", **options):
    image = PIL.Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


def objects(*items):
    array = np.empty(len(items), object)
    array[:] = items
    return array


TENSOR = tfr.decode(tfr.encode({"x": PIXELS}, {"x": Tensor()}))["x"][0]
# A spec, what is stored, and the value that it reads as.
READINGS = [
    (int, 5, 5),
    (float, 0.5, 0.5),
    (bool, 1, True),
    (np.uint8, 255, 255),
    (bytes, b"a\0", b"a\0"),
    (str, "größe", "größe"),
    (Text("latin-1"), b"\xe9", "é"),
    (Text("utf-32-le"), np.array("P_1", "U9").tobytes(), "P_1"),
    (Raw("int16"), b"\1\0\0\1", np.array([1, 256], np.int16)),
    (Raw("uint8", (2, 4, 3)), PIXELS.tobytes(), PIXELS),
    (Raw("uint8", (-1, 4, 3)), PIXELS.tobytes(), PIXELS),
    (Image(), encoded(PIXELS), PIXELS),
    (Image(), encoded(PIXELS[..., 0]), PIXELS[..., [0, 0, 0]]),
    (Image(None), encoded(PIXELS[..., 0]), PIXELS[..., 0]),
    (Tensor("uint8"), TENSOR, PIXELS),
    (int | None, None, None),
    (str | None, "a", "a"),
    (Image() | None, None, None),
    (FixedLen(int), 3, 3),
    (FixedLen(int, (1,)), 3, np.int64([3])),
    (FixedLen(np.int8, (2, 2)), [1, 2, 3, 4], np.array([[1, 2], [3, 4]], np.int8)),
    (FixedLen(float, (2,), default=9), None, np.array([9, 9], np.float32)),
    (FixedLen(str, default="?"), tfr.BytesList(), "?"),
    (FixedLen(str, (2,)), ["a", "b"], objects("a", "b")),
    (list[int], 3, np.int64([3])),
    (list[str], ["a", ""], ["a", ""]),
    (VarLen(float, (4,)), None, np.empty((0, 4), np.float32)),
    (VarLen(int, (2,)), [1, 2, 3, 4], np.int64([[1, 2], [3, 4]])),
    (VarLen(Image()), [encoded(PIXELS)] * 2, [PIXELS, PIXELS]),
    (Steps(int), FeatureList([1, 2]), np.int64([1, 2])),
    (Steps(FixedLen(int, (2,))), FeatureList([[1, 2]]), np.int64([[1, 2]])),
    (Steps(VarLen(int)), FeatureList([[1], []]), [np.int64([1]), np.array([], np.int64)]),
    (Steps(str), FeatureList(["a"]), ["a"]),
]


@pytest.mark.parametrize("records", [1, 40])
@pytest.mark.parametrize(("spec", "stored", "value"), READINGS, ids=[str(r[0]) for r in READINGS])
def test_each_spec_reads_and_writes(tmp_path, spec, stored, value, records):
    schema, path = {"x": spec}, tmp_path / "a"
    tfr.write(path, [{"x": stored, "other": 1}] * records)
    assert plain([*tfr.read(path, schema)]) == plain([{"x": value}] * records)

    tfr.write(tmp_path / "rows", tfr.read(path, schema), schema)
    with tfr.Writer(tmp_path / "columns", schema) as writer:
        for batch in tfr.read_batches(path, schema):
            writer.write_batch(batch)
    assert (tmp_path / "rows").read_bytes() == (tmp_path / "columns").read_bytes()
    assert plain([*tfr.read(tmp_path / "rows", schema)]) == plain([{"x": value}] * records)


@pytest.mark.parametrize("times", [1, 20])
def test_the_form_of_each_column(times):
    full = {"n": 1, "s": "a", "v": [1.0, 2.0], "raw": b"ab", "steps": FeatureList([[1], [2, 3]])}
    payloads = [tfr.encode(full), tfr.encode({"raw": b"cd"})] * times

    def column(key, spec):
        return tfr.decode_batch(payloads, {key: spec})[key]

    assert column("n", int | None).tolist() == [1, None] * times
    assert isinstance(column("n", int | None), np.ma.MaskedArray)
    assert plain(column("s", str | None)) == plain(objects(*["a", None] * times))
    assert plain(column("raw", bytes)) == plain(objects(*[b"ab", b"cd"] * times))
    assert column("raw", Raw("uint8", (2,))).shape == (2 * times, 2)
    assert type(column("raw", Raw("uint8"))) is list
    assert column("v", FixedLen(float, (2,), [7, 8])).tolist() == [[1, 2], [7, 8]] * times
    assert column("v", VarLen(float)).lengths.tolist() == [2, 0] * times
    steps = column("steps", Steps(VarLen(int)))
    assert steps.pad(-1)[:2].tolist() == [[[1, -1], [2, 3]], [[-1, -1], [-1, -1]]]


def test_keys_in_a_raw_shape_are_filled_in_and_read_back():
    schema = {"image": Raw("uint8", ("rows", "cols", 3))}
    images = [PIXELS, PIXELS.reshape(4, 2, 3)] * 10
    payloads = [tfr.encode({"image": image}, schema) for image in images]
    assert tfr.decode(payloads[0], {"rows": int, "cols": int}) == {"rows": 2, "cols": 4}
    assert plain(tfr.decode_batch(payloads, schema)["image"]) == plain(images)
    with pytest.raises(tfr.EncodeError, match="'rows': it is 9, but the array makes it 2"):
        tfr.encode({"image": PIXELS, "rows": 9}, schema)


def test_a_name_in_both_sections_needs_steps_with_a_key():
    schema = {"x": int, "x_steps": Steps(int, key="x")}
    payload = tfr.encode({"x": 1, "x_steps": [2, 3]}, schema)
    assert plain(tfr.decode(payload, schema)) == plain({"x": 1, "x_steps": np.int64([2, 3])})
    with pytest.raises(tfr.DecodeError, match=r"Steps\(\.\.\., key='x'\)"):
        tfr.decode(payload)


def test_names_select_and_a_message_class_gives_messages():
    data = framed([tfr.encode({"a": 1, "b": 2})])
    assert [list(record) for record in tfr.read(io.BytesIO(data), ["b"])] == [["b"]]
    [message] = tfr.read(io.BytesIO(data), tfr.Example)
    assert message.features.feature["b"].int64_list.value == [2]


@pytest.mark.parametrize(
    ("stored", "spec", "advice"),
    [
        ([0.9, 0.5, 0.1], float, r"3 float values.*asks for float.*VarLen\(float\)"),
        (0.5, int, r"1 float value \(0\.5\).*Use float"),
        ("cat", int, "Use str"),
        (encoded(PIXELS), VarLen(float), r"Use Image\(\)"),
        (encoded(PIXELS), str, r"Use Image\(\)"),
        (encoded(PIXELS), Raw("uint8", (2, 4, 3)), r"Use Image\(\)"),
        (encoded(PIXELS)[:50], Image(), "damaged"),
        (TENSOR, Image(), r"Use Tensor\(\)"),
        (TENSOR, Tensor("float32"), r"Use Tensor\('uint8'\)"),
        (bytes(96), Raw("uint8", (2, 4, 3)), "4 bytes per element"),
        (bytes(96), Raw("uint8", ("rows", 3)), "needs 'rows'"),
        (np.array("é_1").tobytes(), str, "utf-32-le"),
        (300, np.uint8, "300 does not fit uint8. Use int"),
        (2, bool, "2 does not fit bool"),
        (None, int, r"int \| None"),
        ([1, 2, 3], FixedLen(int, (2,)), r"FixedLen\(int, \(3,\)\)"),
        ([1, 2, 3], VarLen(int, (2,)), "multiple of 2"),
        (FeatureList([1, 2]), VarLen(int), r"Use Steps\(int\)"),
        ([1, 2], Steps(int), r"Use VarLen\(int\)"),
        (FeatureList([[1], [2, 3]]), Steps(int), r"step 1.*VarLen\(int\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("reader", [tfr.read, tfr.read_batches])
def test_an_error_names_a_spec_that_works(tmp_path, reader, stored, spec, advice):
    tfr.write(tmp_path / "a", [{"x": stored}] * 20)
    with pytest.raises(tfr.DecodeError, match=advice) as caught:
        next(reader(tmp_path / "a", {"x": spec}))
    assert str(caught.value).startswith(f"{tmp_path / 'a'}, record 0, key 'x': ")


def test_a_misspelt_key_gets_its_near_match():
    data = framed([tfr.encode({"image/height": 1})])
    with pytest.raises(tfr.DecodeError, match="Did you mean 'image/height'"):
        next(tfr.read(io.BytesIO(data), {"image/heigth": int}))
    with pytest.raises(ValueError, match="Did you mean 'image/height'"):
        list(tfr.read_batches(io.BytesIO(data), {"image/heigth": VarLen(int)}))


@pytest.mark.parametrize("payload", [b"\xff\xff", b"plain text", b"\x78\x01"])
def test_a_payload_that_is_not_an_example_is_never_an_empty_dict(payload):
    assert tfr.decode(b"") == {}
    for decode in (tfr.decode, lambda one: tfr.decode_batch([b""] * 20 + [one])):
        with pytest.raises(tfr.DecodeError, match="read_records"):
            decode(payload)


@pytest.mark.parametrize("spec", ["int", Image, list, list[list[int]], int | float, dict])
def test_an_invalid_spec_is_refused_at_the_call(spec):
    with pytest.raises(TypeError, match="schema"):
        tfr.read(io.BytesIO(), {"x": spec})


def test_exif_rotation_is_ignored():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    payload = tfr.encode({"x": encoded(PIXELS, "jpeg", exif=exif)})
    assert tfr.decode(payload, {"x": Image()})["x"].shape == (2, 4, 3)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([2**63 + 1, 1], np.uint64),
        ([np.uint64(2**62 + 1), -1], np.int64),
        ([np.array([2**62 + 1], np.uint64), np.array([-1])], np.int64),
        (deque([np.uint64(2**62 + 1), np.int64(-1)]), np.int64),
        (objects(2**62 + 1, -1), np.int64),
    ],
)
def test_integers_of_mixed_types_stay_exact(value, dtype):
    wanted = np.array(value, object)
    for spec in (Tensor(), Tensor(dtype), Raw(dtype, wanted.shape)):
        array = tfr.decode(tfr.encode({"x": value}, {"x": spec}), {"x": spec})["x"]
        assert array.dtype == dtype
        assert [*map(int, array.flat)] == [*map(int, wanted.flat)]


@pytest.mark.parametrize(
    "spec", [Tensor(), Tensor("int64"), Raw("uint64"), VarLen(int), FixedLen(int, 2), Steps(int)]
)
@pytest.mark.parametrize("value", [[2**63 + 1, -1], (2**64, 1), [2**53 + 1, 0.5]])
def test_integers_that_would_be_rounded_are_refused(spec, value):
    with pytest.raises(tfr.EncodeError, match="key 'x'"):
        tfr.encode({"x": value}, {"x": spec})


def test_a_tensor_of_floats_may_hold_integers_that_stay_exact():
    schema = {"x": Tensor()}
    assert tfr.decode(tfr.encode({"x": [2**60, 0.5]}, schema), schema)["x"].tolist() == [2**60, 0.5]


@pytest.mark.extras
def test_the_integer_columns_of_a_data_frame_stay_exact():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": np.array([2**62 + 1], np.uint64), "b": [-1]})
    for spec in (Tensor(), VarLen(int, 2)):
        array = tfr.decode(tfr.encode({"x": frame}, {"x": spec}), {"x": spec})["x"]
        assert array.tolist() == [[2**62 + 1, -1]]


MESSAGE_READERS = {
    "read": lambda path, message: list(tfr.read(path, message)),
    "iteration": lambda path, message: list(tfr.Dataset(path, message)),
    "indexing": lambda path, message: tfr.Dataset(path, message)[-1],
    "decode": lambda path, message: tfr.decode([*tfr.read_records(path)][-1], message),
}


@pytest.mark.parametrize("reader", MESSAGE_READERS.values(), ids=MESSAGE_READERS)
def test_a_sequence_example_read_as_an_example_warns_once(tmp_path, reader):
    tfr.write(tmp_path / "steps", [{"x": 1}] * 30 + [{"x": 1, "s": FeatureList([1])}] * 2)
    with pytest.warns(UserWarning, match="hides its steps") as caught:
        reader(tmp_path / "steps", tfr.Example)
    assert len(caught) == 1

    # The last payload has an empty section of feature lists.
    tfr.write(tmp_path / "plain", [{"x": 1}, tfr.encode({"x": 1}) + b"\x12\0"])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        reader(tmp_path / "steps", tfr.SequenceExample)
        reader(tmp_path / "plain", tfr.Example)


def test_fit_images():
    large = np.arange(36, dtype=np.uint8).reshape(6, 6)
    small = np.full((1, 2), 9, np.uint8)
    cropped = tfr.fit_images([large, small], (4, 4))
    assert (cropped[0] == large[1:5, 1:5]).all()
    assert (cropped[1] == 9).all()
    assert tfr.fit_images([small], (4, 4), "pad")[0, :, 0].tolist() == [0, 9, 9, 0]
    assert (tfr.fit_images([small], (3, 5), how="stretch") == np.full((1, 3, 5), 9)).all()
    with pytest.raises(ValueError, match="same type and channels"):
        tfr.fit_images([large, PIXELS], (2, 2))


@pytest.mark.parametrize(
    ("spec", "advice"), [(list, r"list\[int\]"), ([int], r"list\[int\]"), (np.ndarray, "Tensor")]
)
def test_a_container_type_as_a_spec_gets_advice(spec, advice):
    with pytest.raises(TypeError, match=advice):
        tfr.decode(b"", {"x": spec})
