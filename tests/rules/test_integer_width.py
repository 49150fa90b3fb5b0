"""Integers have 64 bits. `make test-windows` also runs this with NumPy 1, which prefers int32."""

import numpy as np
import pytest

import tfrecord_lite as tfr
from tfrecord_lite import detection
from tfrecord_lite.framing.scanner import scan
from tfrecord_lite.interop import tfds


def test_python_integers_become_int64(tmp_path):
    assert tfr.Ragged([1, 2], [0, 2]).values.dtype == np.int64
    assert detection.Boxes([[0, 0, 1, 1]], extras={"id": [7]}).extras["id"].dtype == np.int64
    tfds.write(tmp_path / "d", {"train": [{"n": [1, 2], "own": np.int32([1])}]}, name="d")
    example = tfds.load(tmp_path / "d", "train")[0]
    assert (example["n"].dtype, example["own"].dtype) == (np.int64, np.int32)


@pytest.mark.parametrize("size", [1, 20_000_000])
def test_positions_in_a_file_can_pass_2_gib(tmp_path, size):
    [path] = tfr.write(tmp_path / "a", [bytes(size)] * 2)
    with open(path, "rb") as file:
        for block in scan(file, path=path, compression=None):
            for positions in (block.payloads.starts, block.payloads.ends, block.indexes):
                assert (positions + (2**31 - 1) + 1).min() > 0


def test_a_stored_size_is_not_cut_to_32_bits():
    payload = tfr.encode({"x": bytes(4), "rows": 2**32 + 4})
    with pytest.raises(tfr.DecodeError):
        tfr.decode_batch([payload] * 200, {"x": tfr.Raw("uint8", ("rows",))})
