"""Every way of writing agrees on which numbers float32 holds."""

import json

import numpy as np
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


ENTRANCES = [
    write,
    pack_jsonl,
    pytest.param(pack_table, marks=pytest.mark.extras),
    pytest.param(write_arrow, marks=pytest.mark.extras),
]


@pytest.mark.parametrize("number", [0.1, 3e38, 2**24, -(2**24) - 2, 2**62, 0.123456789012, 1e-50])
@pytest.mark.parametrize("entrance", ENTRANCES)
def test_a_number_that_is_stored_without_a_word(tmp_path, recwarn, entrance, number):
    entrance(tmp_path / "out", [0.5, number])
    assert [*tfr.read(tmp_path / "out")][-1]["x"][-1] == np.float32(number)
    assert not [each for each in recwarn if each.category is UserWarning]


@pytest.mark.parametrize("number", [2**24 + 1, -(2**40) - 1, 1.7e9 + 0.5, 1e39, -1e39])
@pytest.mark.parametrize("entrance", ENTRANCES)
def test_a_number_that_is_refused(tmp_path, entrance, number):
    with pytest.raises(tfr.EncodeError):
        entrance(tmp_path / "out", [0.5, number])
