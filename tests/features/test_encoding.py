import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import given

import tfrecord_lite as tfr
from tests.features.wire_forms import datasets, expected, plain


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (True, ("int", [1])),
        (-(2**63), ("int", [-(2**63)])),
        (np.uint8(7), ("int", [7])),
        (range(3), ("int", [0, 1, 2])),
        (np.array([], np.int16), ("int", [])),
        (np.array([2**63 - 1], np.uint64), ("int", [2**63 - 1])),
        (np.arange(40, dtype=">i8")[::2], ("int", list(range(0, 40, 2)))),
        ([1, 2.5], ("float", [1, 2.5])),
        (float("inf"), ("float", [float("inf")])),
        (np.array([0.5, np.nan]), ("float", [0.5, float("nan")])),
        ("é", ("bytes", ["é".encode()])),
        (np.array(["P_1", "é"]), ("bytes", [b"P_1", "é".encode()])),
        (np.str_("a"), ("bytes", [b"a"])),
        (Path("a.jpg"), ("bytes", [b"a.jpg"])),
        (tfr.BytesList(), ("bytes", [])),
        (None, (None, [])),
        ([], (None, [])),
    ],
    ids=repr,
)
def test_inferred_types(value, stored):
    assert plain(tfr.decode(tfr.encode({"x": value}))["x"]) == plain(expected(stored))


@pytest.mark.parametrize(
    ("value", "spec", "named"),
    [
        (np.zeros((2, 3)), None, r"FixedLen\(float, \(2, 3\)\)"),
        ([[1], [2, 3]], None, "Steps"),
        (2**63, None, "uint64"),
        ([-1, 2**63], None, "uint64"),
        (np.array([2**63], np.uint64), None, "uint64"),
        (1e39, None, "float64"),
        (np.array([1e39]), None, "float64"),
        ([1, "a"], None, "mixes"),
        ({"a": 1}, None, "Flatten"),
        (PIL.Image.new("L", (1, 1)), None, r"Image\(\)"),
        (1.5, int, "Use float"),
        (300, np.uint8, "Use int"),
        ("1", int, "not a number"),
        (1, str, "expected bytes or text"),
        ([1, 2], int, "VarLen"),
        (None, int, r"int \| None"),
        (np.zeros(5), tfr.Raw("float32", (2, 2)), "shape"),
        (np.zeros((2, 2, 3)), tfr.Image(), "uint8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_lose_its_meaning_is_refused(tmp_path, value, spec, named):
    schema = spec and {"x": spec}
    with pytest.raises(tfr.EncodeError, match=named) as caught:
        tfr.encode({"x": value}, schema)
    assert caught.value.key == "x"
    with (
        tfr.Writer(tmp_path / "a", schema) as writer,
        pytest.raises(tfr.EncodeError, match=f"row 0.*{named}"),
    ):
        writer.write_batch({"x": [value]})


def test_integers_that_a_list_of_floats_would_round_are_refused():
    with pytest.raises(tfr.EncodeError, match="makes it 16777216"):
        tfr.encode({"x": [0.5, 2**24 + 1]})


def test_a_masked_row_is_a_null(tmp_path):
    schema = {"x": tfr.FixedLen(int, 2, default=0)}
    with tfr.Writer(tmp_path / "a", schema) as writer:
        writer.write_batch({"x": np.ma.masked_less([[1, 2], [0, 0]], 1)})
        with pytest.raises(tfr.EncodeError, match=r"row 1: .*gaps"):
            writer.write_batch({"x": np.ma.masked_less([[0, 0], [0, 2]], 1)})
    assert [*tfr.read_records(tmp_path / "a")] == [
        tfr.encode(x, schema) for x in ({"x": [1, 2]}, {})
    ]


def test_times_are_refused_since_their_unit_would_be_lost(tmp_path):
    with tfr.Writer(tmp_path / "a") as writer, pytest.raises(tfr.EncodeError, match="Convert"):
        writer.write_batch({"x": np.array([5], "datetime64[ns]")})


def test_a_key_that_the_schema_lacks_is_not_dropped():
    with pytest.raises(tfr.EncodeError, match="Did you mean 'label'"):
        tfr.encode({"lable": 1}, {"label": int | None})


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int64", "uint64", "float16", "float64", "complex64"]
)
def test_raw_and_tensor_keep_every_number_type(dtype):
    array = (np.arange(6) % 2).astype(dtype).reshape(2, 3).T
    for spec in (tfr.Raw(dtype, (3, 2)), tfr.Tensor()):
        back = tfr.decode(tfr.encode({"x": array}, {"x": spec}), {"x": spec})["x"]
        assert plain(back) == plain(array)
        assert back.flags.writeable


@given(datasets())
def test_columns_and_rows_give_the_same_bytes(tmp_path_factory, dataset):
    layout, _, payloads = dataset
    types = {"int": int, "float": float, "bytes": bytes}
    schema = {key: tfr.VarLen(types[kind]) for key, (kind, _) in layout.items()}
    schema |= {key: tfr.Steps(schema[key]) for key, (_, has_steps) in layout.items() if has_steps}
    path = tmp_path_factory.getbasetemp() / "columns"
    rows = [tfr.encode(tfr.decode(payload, schema), schema) for payload in payloads]
    for writing_schema in (schema, None):
        with tfr.Writer(path, writing_schema) as writer:
            writer.write_batch(tfr.decode_batch(payloads, schema))
        assert list(tfr.read_records(path)) == rows


def test_payload_bytes_are_pinned_whatever_the_order_process_or_backend():
    pinned = (
        "0a2a0a140a0161120f1a0d0a0b01ffffffffffffffffff010a120a0162120d0a0b0a046f6e65730a0374776f"
    )
    assert tfr.encode({"a": [1, -1], "b": ["ones", "two"]}).hex() == pinned
    code = (
        "import tfrecord_lite as t; p = t.encode({'b': ['ones', 'two'], 'a': [1, -1]});"
        "assert t.encode(t.Example.FromString(p)) == p; print(p.hex())"
    )
    pure = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=pure).decode().strip() == pinned
    )


@pytest.mark.parametrize("length", [1, 2, 30, 200])
def test_integers_at_every_varint_size_match_protobuf(length):
    edges = [sign * 2**bits + step for sign in (1, -1) for bits in range(63) for step in (-1, 0, 1)]
    for edge in [*edges, 2**63 - 1, -(2**63)]:
        values = [edge, *(abs(edge) >> 1 + n % 40 for n in range(length - 1))]
        message = tfr.Example()
        message.features.feature["x"].int64_list.value.extend(values)
        assert tfr.encode({"x": values}) == message.SerializeToString()
        assert tfr.encode({"x": np.array(values, np.int64)}) == message.SerializeToString()
