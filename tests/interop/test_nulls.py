"""`write`, `write_batch` and `arrow.write` store the same rows the same way."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrecord_lite as tfr
from tfrecord_lite.interop import arrow

pa, pd, pl = map(pytest.importorskip, ("pyarrow", "pandas", "polars"))
pytestmark = pytest.mark.extras

BIG = 2**62 + 1
INTEGERS = st.sampled_from([BIG, -(2**63), 2**63 - 1, 2**24 + 1]) | st.integers(-9, 9)
FLOATS = st.floats(width=32, allow_nan=False)
# For each type: its values, its spec, its Arrow type, and the pandas dtypes that hold it.
TYPES = {
    "int": (INTEGERS, int | None, pa.int64(), ["Int64", "category"]),
    "bool": (st.booleans(), bool | None, pa.bool_(), ["boolean"]),
    "float": (FLOATS, float | None, pa.float32(), ["Float32"]),
    "str": (st.text(max_size=3), str | None, pa.string(), ["string", "category"]),
    "bytes": (st.binary(max_size=3), bytes | None, pa.binary(), []),
    "ints": (st.lists(INTEGERS, min_size=1, max_size=3), list[int], pa.list_(pa.int64()), []),
    "floats": (
        st.lists(FLOATS | st.just(math.nan), min_size=1, max_size=3),
        list[float],
        pa.list_(pa.float32()),
        [],
    ),
}


def by_batch(path, column, schema=None):
    with tfr.Writer(path, schema) as writer:
        writer.write_batch({"x": column})
    return [*tfr.read_records(path)]


def by_arrow(path, table, schema=None):
    return [*tfr.read_records(arrow.write(path, table, schema=schema))]


def by_row(values, schema=None):
    return [tfr.encode({"x": value}, schema) for value in values]


@given(st.sampled_from([*TYPES]), st.data())
def test_every_writer_and_column_gives_the_same_bytes(tmp_path, name, data):
    elements, spec, arrow_type, dtypes = TYPES[name]
    values = data.draw(st.lists(st.none() | elements, min_size=1, max_size=5))
    array, path, schema = pa.array(values, arrow_type), tmp_path / "a", {"x": spec}
    objects = pd.Series(values, dtype=object)
    series = [objects, pd.Series(array, dtype=pd.ArrowDtype(arrow_type))]
    series += [objects.astype(dtype) for dtype in dtypes]
    columns = [values, array, pa.chunked_array([array[:1], array[1:]]), pl.Series(array), *series]
    if name in ("int", "bool", "float"):
        nulls = [value is None for value in values]
        columns.append(np.ma.MaskedArray(array.fill_null(pa.scalar(0).cast(arrow_type)), nulls))
    for column in columns:
        assert by_batch(path, column) == by_row(values)
        assert by_batch(path, column, schema) == by_row(values, schema)

    # Without a schema, a table's null is how it says that a record lacks the key.
    without_nulls = [tfr.encode({} if value is None else {"x": value}) for value in values]
    frames = [column.to_frame("x") for column in series]
    for table in (pa.table({"x": array}), pl.DataFrame({"x": array}), *frames):
        assert by_arrow(path, table) == without_nulls
        assert by_arrow(path, table, schema) == by_row(values, schema)


@pytest.mark.parametrize("null", [pd.NA, pd.NaT, np.ma.masked])
def test_the_nulls_of_other_libraries_are_none(null):
    for schema in (None, {"x": int | None}, {"x": tfr.Steps(int)}):
        assert by_row([null], schema) == by_row([None], schema)


@pytest.mark.parametrize("values", [[BIG, None], [0.5, None]])
def test_a_null_inside_a_list_never_becomes_nan(tmp_path, values):
    lists = [pa.array(values), pl.Series(values), pd.Series(pd.array(values))]
    columns = [pa.array([values]), pl.Series([values]), pl.Series([values]).list.to_array(2)]
    for column in [*columns, *([each] for each in lists)]:
        for schema in (None, {"x": list[float]}):
            with pytest.raises(tfr.EncodeError, match=r"gaps|None is not a number"):
                by_batch(tmp_path / "a", column, schema)


def test_integers_that_numpy_lacks_stay_exact(tmp_path):
    assert by_batch(tmp_path / "a", pl.Series([BIG, None], dtype=pl.Int128)) == by_row([BIG, None])


def test_nan_is_a_value_in_numpy_arrow_and_polars(tmp_path):
    values, schema = [math.nan, 0.5], {"x": float | None}
    for column in (np.array(values), pa.array(values), pl.Series(values)):
        assert by_batch(tmp_path / "a", column, schema) == by_row(values, schema)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (float, [math.nan, 17031280100]),
        (float | None, [None, 17031280100]),
        (int | None, [None, 17031280100]),
    ],
)
def test_the_nan_of_pandas_is_a_null_where_the_schema_allows_one(tmp_path, spec, expected):
    frame, schema = pd.DataFrame({"x": [None, 17031280100]}), {"x": spec}
    assert by_batch(tmp_path / "a", frame["x"], schema) == by_row(expected, schema)
    assert by_arrow(tmp_path / "a", frame, schema) == by_row(expected, schema)


def test_integers_that_pandas_may_have_rounded_are_refused(tmp_path):
    frame, schema = pd.DataFrame({"x": [BIG, None]}), {"x": int | None}
    for write, data in [(by_batch, frame["x"]), (by_arrow, frame)]:
        with pytest.raises(tfr.EncodeError, match="already be rounded"):
            write(tmp_path / "a", data, schema)
