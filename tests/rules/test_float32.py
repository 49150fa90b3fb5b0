"""Every way of writing agrees on which numbers float32 holds."""

import json
import warnings

import pytest

import tfrecord_lite as tfr
from tfrecord_lite.interop import arrow, jsonl, table


def write(path, numbers):
    tfr.write(path, [{"x": numbers}])


def pack_jsonl(path, numbers):
    path.with_suffix(".jsonl").write_text(json.dumps({"x": numbers}))
    jsonl.pack(path.with_suffix(".jsonl"), path)


def pack_table(path, numbers):
    path.with_suffix(".csv").write_text("x\n" + "\n".join(map(repr, numbers)))
    table.pack(path.with_suffix(".csv"), path)


def write_arrow(path, numbers):
    import pyarrow

    arrow.write(path, pyarrow.table({"x": [*map(float, numbers)]}))


CASES = [
    (0.1, "held"),
    (3e38, "held"),
    (2**24, "held"),
    (-(2**24) - 2, "held"),
    (2**62, "held"),
    (0.123456789012, "float changes"),
    (1e-50, "float changes"),
    (2**24 + 1, "integer changes"),
    (-(2**40) - 1, "integer changes"),
    (1e39, "too large"),
    (-1e39, "too large"),
]
# What each one does if a float changes, and if an integer does. An Arrow column has one type.
ENTRANCES = [
    (write, "stores", "warns"),
    (pack_jsonl, "warns", "refuses"),
    pytest.param(pack_table, "warns", "refuses", marks=pytest.mark.extras),
    pytest.param(write_arrow, "warns", "warns", marks=pytest.mark.extras),
]


@pytest.mark.parametrize(("number", "verdict"), CASES)
@pytest.mark.parametrize(("entrance", "on_float", "on_integer"), ENTRANCES)
def test_a_number_among_floats(tmp_path, entrance, on_float, on_integer, number, verdict):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            entrance(tmp_path / "out", [0.5, number])
            outcome = "warns" if any(each.category is UserWarning for each in caught) else "stores"
        except tfr.EncodeError:
            outcome = "refuses"
    expected = {"float changes": on_float, "integer changes": on_integer}
    assert outcome == {"held": "stores", "too large": "refuses", **expected}[verdict]
