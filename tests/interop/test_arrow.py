import io
import math
from pathlib import Path

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.interop import tables
from tests.interop.tables import assert_holds
from tfrecord_lite.interop import arrow

pa = pytest.importorskip("pyarrow")
pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("error::UserWarning")]

ROWS = [
    {"id": n, "name": f"é{n}", "score": n / 2 if n % 3 else None, "tags": [*range(n % 4 + 1)]}
    for n in range(50)
]


@pytest.fixture
def source(tmp_path):
    return Path(tfr.write(tmp_path / "a", ROWS)[0])


def test_single_values_are_scalars_and_utf8_is_text(source):
    reader = arrow.read(source, batch_size=20)
    assert isinstance(reader, pa.RecordBatchReader)
    assert reader.schema.types == [pa.int64(), pa.string(), pa.float32(), pa.list_(pa.int64())]
    batches = [*reader]
    assert [*map(len, batches)] == [20, 20, 10]
    assert pa.Table.from_batches(batches).to_pylist() == ROWS


def test_pandas_polars_and_duckdb_read_it(source):
    polars, duckdb = pytest.importorskip("polars"), pytest.importorskip("duckdb")
    frame = arrow.read(source).read_pandas()
    assert frame["name"].tolist() == [row["name"] for row in ROWS]
    assert frame["score"].isna().sum() == 17
    assert polars.DataFrame(arrow.read(source, batch_size=7)).to_dicts() == ROWS
    found = duckdb.from_arrow(arrow.read(source, batch_size=7)).order("id").fetchall()
    assert found == [tuple(row.values()) for row in ROWS]


def test_names_select_and_order_the_columns(source):
    assert arrow.read(source, ["tags", "id"]).read_all().column_names == ["tags", "id"]
    with pytest.raises(ValueError, match="no record has the key 'nmae'"):
        arrow.read(source, ["tags", "nmae", "id"])
    with pytest.raises(ValueError, match="Did you mean 'name'"):
        arrow.read(source, {"nmae": str | None}).read_all()
    with pytest.raises(TypeError, match="a schema is"):
        arrow.read(source, "id")


@pytest.mark.parametrize("schema", [["id"], {"id": int}])
def test_where_selects_rows(source, schema):
    assert arrow.read(source, schema, where="name = é7").read_all().to_pydict() == {"id": [7]}


def test_a_stream_is_read(source):
    assert arrow.read(io.BytesIO(source.read_bytes())).read_all().to_pylist() == ROWS


def test_a_file_that_changes_after_its_types_were_chosen_is_refused(source):
    reader = arrow.read(source)
    tfr.write(source, [{"id": [1, 2]}, {"id": [3]}])
    with pytest.raises(ValueError, match="changed between the two passes"):
        reader.read_all()


def test_every_shard_has_the_same_columns(tmp_path):
    source = tfr.write(tmp_path / "a", [{"x": 1}, {"x": [1, 2], "y": 0.5}], shards=2)
    parts = [arrow.read(source, shard=(n, 2), shuffle=tfr.Shuffle(0)).read_all() for n in (0, 1)]
    assert sorted(pa.concat_tables(parts)["x"].to_pylist()) == [[1], [1, 2]]


def test_real_files_give_the_values_that_read_gives(corpus):
    def stored(value):
        items = value if isinstance(value, list) else [value]
        return [
            stored(x) if isinstance(x, list) else x.encode() if isinstance(x, str) else x
            for x in items
        ]

    for path in tables.example_files(corpus):
        rows = arrow.read(path).read_all().to_pylist()
        found = [{key: stored(x) for key, x in row.items() if x is not None} for row in rows]
        expected = [{k: x for k, x in row.items() if x is not None} for row in tables.plain(path)]
        assert repr(found) == repr(expected)


GRID = np.arange(6, dtype=np.uint8).reshape(2, 3)
OPEN = {"data": [0, 1, 2, 3, 4, 5], "shape": [2, 3]}
SPECS = [
    (np.int16, [-1, 2], None),
    (bool | None, [True, None], None),
    (str | None, ["é", None], None),
    (bytes, [b"a\0", b""], None),
    (tfr.FixedLen(np.uint8, (2, 3)), [GRID.tolist()] * 2, None),
    (tfr.FixedLen(str, 2), [["a", "b"]] * 2, None),
    (tfr.VarLen(float, 2), [[[0.5, 1.0]], []], None),
    (tfr.Steps(list[str]), [[["a"], []], []], None),
    (tfr.Steps(int | None), [[1, None], []], None),
    (tfr.Raw("uint8", (2, 3)), [GRID, GRID], [GRID.tolist()] * 2),
    (tfr.Raw("uint8", (2, 3)) | None, [None, GRID], [None, GRID.tolist()]),
    (tfr.Raw(">f8", ()) | None, [None, math.pi], None),
    (tfr.Raw("float64"), [[math.pi], []], None),
    (tfr.Raw("uint8", ("rows", 3)), [GRID, GRID], [OPEN] * 2),
    (tfr.Image("L") | None, [GRID, None], [OPEN, None]),
    (tfr.VarLen(tfr.Tensor("uint8")), [[GRID], []], [[OPEN], []]),
    (np.float16, [0.5, 2.0], None),
    (np.uint64, [2**63 - 1, 0], None),
    (int | None, [2**62 + 1, None], None),
    (float | None, [None, None], None),
    (tfr.Text("utf-32-le"), ["é", ""], None),
    (list[bytes], [[], []], None),
    (tfr.VarLen(str, 2), [[["a", "b"], ["c", "d"]], []], None),
    (tfr.FixedLen(int, 2, default=7), [[1, 2], [7, 7]], None),
    (tfr.Steps(int, key="other"), [[1, 2], [3]], None),
    (tfr.Steps(float | None), [[None], [0.5]], None),
    (tfr.Steps(tfr.VarLen(float, 2)), [[[[1.0, 2.0]], []], [[[3.0, 4.0]] * 2]], None),
    (tfr.Steps(tfr.Raw("uint8", (2, 3)) | None), [[GRID, None], []], [[GRID.tolist(), None], []]),
    (tfr.Image("L", size=(2, 3)) | None, [GRID, None], [GRID.tolist(), None]),
    (tfr.Steps(tfr.Image("L")), [[GRID], [GRID]], [[OPEN], [OPEN]]),
    (tfr.FixedLen(tfr.Image("L"), 2), [[GRID, GRID]] * 2, [[OPEN, OPEN]] * 2),
    (tfr.Raw("bool", "n"), [[True], []], None),
    (tfr.Tensor("int64"), [1, [[]]], [{"data": [1], "shape": []}, {"data": [], "shape": [1, 0]}]),
    (tfr.Tensor("string"), [[b"a"]] * 2, [{"data": [b"a"], "shape": [1]}] * 2),
]


@pytest.mark.parametrize(("spec", "values", "expected"), SPECS, ids=[repr(s[0]) for s in SPECS])
def test_a_schema_decides_the_types(tmp_path, spec, values, expected):
    source = tfr.write(tmp_path / "a", [{"x": value} for value in values], {"x": spec})
    for batch_size in (1, 2):
        table = arrow.read(source, {"x": spec}, batch_size=batch_size).read_all()
        table.validate(full=True)
        assert table["x"].to_pylist() == (expected or values)


@pytest.mark.parametrize(("spec", "values", "_"), SPECS, ids=[repr(s[0]) for s in SPECS])
def test_with_a_schema_write_is_the_inverse_of_read(tmp_path, spec, values, _):
    pandas, polars = map(pytest.importorskip, ("pandas", "polars"))
    schema = {"x": spec}
    source = tfr.write(tmp_path / "a", [{"x": value} for value in values], schema)
    for table in (
        arrow.read(source, schema),
        arrow.read(source, schema, batch_size=1),
        arrow.read(source, schema).read_pandas(types_mapper=pandas.ArrowDtype),
        polars.DataFrame(arrow.read(source, schema)),
    ):
        copy = arrow.write(tmp_path / "b", table, schema=schema)
        assert [*tfr.read_records(copy)] == [*tfr.read_records(source)]


@pytest.mark.parametrize(
    ("columns", "spec", "message"),
    [
        ({"y": ["a"]}, int, "key 'y': row 0: the schema has no such key"),
        ({"x": [1] * 9000 + [None]}, int, "key 'x': row 9000: it has no value"),
        ({"x": [1.0, 1.5]}, int, "row 1: 1.5 does not fit int64"),
        ({"x": [[1], [2, None]]}, list[int], "row 1: .*cannot have gaps"),
        ({"x": [[None], [2]]}, list[int], "row 0: .*cannot have gaps"),
        ({"x": [{"data": [1], "shape": [2]}]}, tfr.Tensor(), "cannot have the shape"),
    ],
)
def test_a_table_that_does_not_fit_its_schema_is_refused(tmp_path, columns, spec, message):
    with pytest.raises(tfr.EncodeError, match=message):
        arrow.write(tmp_path / "a", pa.table(columns), schema={"x": spec})
    assert not [*tmp_path.iterdir()]


def test_a_dataset_view_is_read_in_its_own_order(source):
    view = tfr.Dataset(source).shuffle(seed=1)[:9]
    expected = [ROWS[row["id"][0]] for row in view]
    assert arrow.read(view, batch_size=4).read_all().to_pylist() == expected
    typed = tfr.Dataset(source, {"id": np.int8})[[3, 1]]
    assert arrow.read(typed).read_all() == pa.table({"id": pa.array([3, 1], "int8")})
    assert arrow.read(typed, ["name"]).read_all().to_pydict() == {"name": ["é3", "é1"]}
    assert arrow.read(typed[:0]).read_all().num_rows == 0
    with pytest.raises(TypeError, match="after map"):
        arrow.read(view.map(len))
    assert arrow.read(view, shard=(0, 2)).read_all().to_pylist() == expected[::2]


def test_a_spec_without_one_type_is_refused(source):
    with pytest.raises(TypeError, match="Name a dtype or mode"):
        arrow.read(source, {"x": tfr.Tensor()})


def test_records_before_a_fault_come_first(tmp_path):
    reader = arrow.read(tfr.write(tmp_path / "a", [{"x": 1}, {"x": [1, 2]}]), {"x": int})
    assert reader.read_next_batch().to_pylist() == [{"x": 1}]
    with pytest.raises(tfr.DecodeError, match="record 1, key 'x'"):
        reader.read_next_batch()


def test_what_was_read_is_written_back(source, tmp_path):
    assert arrow.write(tmp_path / "b", arrow.read(source, batch_size=7)) == [str(tmp_path / "b")]
    assert (tmp_path / "b").read_bytes() == source.read_bytes()


def test_tables_of_every_library_are_written(tmp_path):
    pandas, polars, duckdb = map(pytest.importorskip, ("pandas", "polars", "duckdb"))
    columns = {"n": [1, 2], "s": ["a", None], "v": [[0.5, math.nan], []], "c": ["x", "x"]}
    table = pa.table(columns)
    for data in (
        table,
        table.to_batches()[0],
        pandas.DataFrame(columns, index=[7, 3]).astype({"c": "category"}),
        polars.DataFrame(columns).cast({"c": polars.Categorical}),
        duckdb.from_arrow(table),
    ):
        assert_holds(
            arrow.write(tmp_path / "a", data),
            [
                {"n": [1], "s": [b"a"], "v": [0.5, math.nan], "c": [b"x"]},
                {"n": [2], "v": [], "c": [b"x"]},
            ],
        )


def test_a_named_index_is_a_column(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame({"x": [5]}).rename_axis("id")
    assert_holds(arrow.write(tmp_path / "a", frame), [{"id": [0], "x": [5]}])


def test_slices_and_layouts_that_parquet_lacks(tmp_path):
    lists = [[9], None, [1, 2]]
    table = pa.table(
        {
            "fixed": pa.array([[9, 9], None, [1, 2]], pa.list_(pa.int8(), 2)),
            "map": pa.array([[(9, 9)], None, [(1, 2)]], pa.map_(pa.int8(), pa.int8())),
            "runs": pa.RunEndEncodedArray.from_arrays([2, 3], [7, 8]),
            "view": pa.array(lists, pa.list_view(pa.int8())),
        }
    )
    last = {"fixed": [1, 2], "map/key": [1], "map/value": [2], "runs": [8], "view": [1, 2]}
    assert_holds(arrow.write(tmp_path / "a", table.slice(1)), [{"runs": [7]}, last])


def test_what_cannot_be_written_is_named(tmp_path):
    pandas, polars = map(pytest.importorskip, ("pandas", "polars"))
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])
    for table, message in [
        (pa.table({"x": union}), "key 'x': its type, sparse_union"),
        (pa.table({"x/a": [1], "x": [{"a": 1}]}), "key 'x/a': two columns"),
        (pandas.DataFrame({"x": [1, "a"]}), "column x"),
        (polars.DataFrame({"x": [1]}, {"x": polars.Int128}), "a type that Arrow lacks"),
    ]:
        with pytest.raises(tfr.EncodeError, match=message):
            arrow.write(tmp_path / "a", table)
    with pytest.raises(TypeError, match="write_batch"):
        arrow.write(tmp_path / "a", {"x": [1]})
    assert not [*tmp_path.iterdir()]
