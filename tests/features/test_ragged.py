import numpy as np
import pytest

import tfrecord_lite as tfr

RAGGED = tfr.Ragged(np.arange(5), [0, 2, 2, 5])
IMAGE = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)


def column(spec, *rows):
    schema = {"x": spec}
    return tfr.decode_batch([tfr.encode({"x": row}, schema) for row in rows], schema)["x"]


def test_rows():
    assert (len(RAGGED), RAGGED.lengths.tolist(), RAGGED[-1].tolist()) == (3, [2, 0, 3], [2, 3, 4])
    assert RAGGED[[2, 0]].tolist() == [[2, 3, 4], [0, 1]]
    with pytest.raises(IndexError):
        RAGGED[3]
    with pytest.raises(ValueError, match="offsets"):
        tfr.Ragged([1], [0, 2])


def test_a_list_of_integers_never_becomes_floats():
    assert tfr.Ragged([np.uint64(2**62 + 1), -1], [0, 2]).tolist() == [[2**62 + 1, -1]]
    with pytest.raises(ValueError, match="no integer type"):
        tfr.Ragged([2**63 + 1, -1], [0, 2])


def test_pad_and_mask():
    assert RAGGED.pad(-1).tolist() == [[0, 1, -1], [-1, -1, -1], [2, 3, 4]]
    assert RAGGED.pad(length=4).tolist() == [[0, 1, 0, 0], [0, 0, 0, 0], [2, 3, 4, 0]]
    for length in (None, 0, 1, 3, 4):
        padded = RAGGED.pad(-1, length=length, truncate=True)
        assert RAGGED.mask(length=length).tolist() == (padded >= 0).tolist()
    assert RAGGED[:0].pad(length=2).shape == (0, 2)


def test_a_longer_row_is_an_error_unless_it_may_be_truncated():
    with pytest.raises(ValueError, match=r"row 2 has 3 values.*truncate=True"):
        RAGGED.pad(length=2)
    assert RAGGED.pad(9, length=2, truncate=True).tolist() == [[0, 1], [9, 9], [2, 3]]


@pytest.mark.parametrize(
    "arguments", [{"length": -1}, {"fill": 0.5}, {"fill": np.nan}, {"fill": 2**70}]
)
def test_invalid_arguments(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        RAGGED.pad(**arguments)


def test_nested_rows():
    rows = [[[1], [2, 3], [4, 5, 6]], [[7]]]
    steps = column(tfr.Steps(list[int]), *rows)
    assert steps.tolist() == rows
    assert steps.pad(length=2, truncate=True).tolist() == [[[1, 0], [2, 3]], [[7, 0], [0, 0]]]
    assert steps.mask().tolist() == [[True, True, True], [True, False, False]]


def test_gaps_stay_gaps():
    numbers = column(tfr.Steps(int | None), [None, 1], [2])
    assert numbers.tolist() == [[None, 1], [2]]
    assert numbers.pad(length=3).tolist() == [[None, 1, 0], [2, 0, 0]]
    assert column(tfr.Steps(str | None), [None, "a"], []).pad().tolist() == [[None, "a"], ["", ""]]


def test_text_and_bytes_are_padded_with_empty_values():
    assert column(list[str], [], ["a"]).pad(length=2).tolist() == [["", ""], ["a", ""]]
    assert column(list[bytes], [b"a"]).pad(length=2).tolist() == [[b"a", b""]]
    empty = column(list[str], [])
    assert empty.pad().shape == (1, 0)
    with pytest.raises(ValueError, match='fill=""'):
        empty.pad(length=1)
    assert empty.pad("", length=1).tolist() == [[""]]


@pytest.mark.parametrize("element", [tfr.Image(), tfr.Tensor(), tfr.Raw("uint8", (-1, 4, 3))])
@pytest.mark.parametrize("many", [tfr.Steps, tfr.VarLen])
def test_arrays_are_padded_into_a_dense_array(many, element):
    padded = column(many(element), [IMAGE, IMAGE + 1], [IMAGE]).pad(7)
    assert padded.dtype == np.uint8
    assert np.array_equal(padded, [[IMAGE, IMAGE + 1], [IMAGE, np.full_like(IMAGE, 7)]])


@pytest.mark.parametrize("other", [IMAGE[:1], IMAGE.astype(np.float32), None])
def test_arrays_that_do_not_stack_are_an_error(other):
    steps = column(tfr.Steps(tfr.Tensor() | None), [IMAGE], [other])
    with pytest.raises(ValueError, match=r"one shape and type.*uint8 \[2, 4, 3\]"):
        steps.pad()
    assert np.array_equal(steps.tolist()[0][0], IMAGE)
