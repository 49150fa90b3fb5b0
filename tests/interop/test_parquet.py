import datetime as dt
import io
import math
import uuid
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given

import tfrecord_lite as tfr
from tests.interop import tables
from tests.interop.tables import assert_holds, content, payload_of
from tfrecord_lite.interop import arrow, parquet

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pytestmark = [
    pytest.mark.extras,
    pytest.mark.filterwarnings("error::UserWarning", "ignore:The key .* is stored in several"),
]


@pytest.fixture
def pack(tmp_path):
    def run(column, **options):
        pq.write_table(pa.table({"x": column}), tmp_path / "in.parquet", row_group_size=2)
        parquet.pack(tmp_path / "in.parquet", tmp_path / "out", overwrite=True, **options)
        return tmp_path / "out"

    return run


def round_trip(source, folder):
    parquet.unpack(source, folder / "a.parquet", overwrite=True)
    parquet.pack(folder / "a.parquet", folder / "back", overwrite=True)
    assert content(folder / "back") == content(source)
    return pq.ParquetFile(folder / "a.parquet").read()


@given(tables.datasets())
def test_any_records_make_the_round_trip(tmp_path, payloads):
    round_trip(tfr.write(tmp_path / "a", payloads), tmp_path)


def test_real_files_make_the_round_trip_with_one_column_per_key(corpus, tmp_path):
    for path in tables.example_files(corpus):
        table = round_trip(path, tmp_path)
        assert table.column_names == sorted({key for row in tfr.read(path) for key in row})


def test_a_late_change_decides_the_columns(tmp_path):
    with pytest.warns(UserWarning, match="takes the columns 'kind', 'kind#float'"):
        table = round_trip(tfr.write(tmp_path / "a", tables.records_that_change_late()), tmp_path)
    assert table.slice(0, 1).to_pylist() == [
        {"grows": [1], "kind": 2, "kind#float": None, "late": None, "steps": None, "text": b"a"}
    ]


def test_the_stored_format(tmp_path):
    def field(name, kind, **metadata):
        named = {f"tfrecord_lite.{key}": value for key, value in metadata.items()}
        return pa.field(name, kind, metadata=named or None)

    schema = pa.schema(
        [
            field("a", pa.int64(), kindless="null"),
            field("b", pa.string()),
            field("b#no_kind", pa.bool_(), key="b", kindless="true"),
            field("c", pa.list_(pa.int64())),
            field("c#float", pa.float32(), key="c"),
            field("d", pa.list_(pa.list_(pa.binary()))),
        ]
    )
    columns = [[1, None, None], ["x", None, None], [None, True, None], [[], [1, 2], None]]
    table = pa.table([*columns, [None, None, 0.5], [[[b"\xff"], None], [], None]], schema=schema)
    payloads = [
        payload_of(
            {"a": ("int64_list", [1]), "b": ("bytes_list", [b"x"]), "c": ("int64_list", [])},
            {"d": [("bytes_list", [b"\xff"]), None]},
        ),
        payload_of({"a": None, "b": None, "c": ("int64_list", [1, 2])}, {"d": []}),
        payload_of({"a": None, "c": ("float_list", [0.5])}),
    ]
    written = round_trip(tfr.write(tmp_path / "a", payloads), tmp_path)
    assert written.equals(table)
    assert [each.metadata for each in written.schema] == [each.metadata for each in schema]


NOON = dt.datetime(2024, 2, 29, 12, 0, 1)
PARIS = pa.timestamp("ms", "Europe/Paris")
TYPES = [
    ([True, None, False], None, [[1], None, [0]]),
    ([-128, 127, 0], pa.int8(), [[-128], [127], [0]]),
    ([2**63 - 1], pa.uint64(), [[2**63 - 1]]),
    ([0.5, math.nan, None], None, [[0.5], [math.nan], None]),
    (np.array([1.5], np.float16), None, [[1.5]]),
    (["é", "", None], pa.large_string(), [["é".encode()], [b""], None]),
    ([b"a\0"], pa.binary(2), [[b"a\0"]]),
    (["b", None, "b"], pa.dictionary(pa.int8(), pa.string()), [[b"b"], None, [b"b"]]),
    ([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int32(), 2), [[1, 2], [3, 4], [5, 6]]),
    ([["a"], [], None], pa.large_list(pa.string()), [[b"a"], [], None]),
    ([[[1], []], None, []], None, [[[1], []], None, []]),
    ([None, None], None, [None, None]),
    ([NOON], pa.timestamp("us"), [[b"2024-02-29T12:00:01.000000"]]),
    ([NOON, None], PARIS, [[b"2024-02-29T12:00:01.000Z"], None]),
    ([NOON.date()], None, [[b"2024-02-29"]]),
    ([NOON.time()], pa.time32("ms"), [[b"12:00:01.000"]]),
    ([Decimal("19.25"), None], None, [[19.25], None]),
    ([Decimal(2**63 - 1)], pa.decimal128(38, 0), [[2**63 - 1]]),
]


@pytest.mark.parametrize(("values", "kind", "expected"), TYPES)
def test_ordinary_columns(pack, values, kind, expected):
    assert_holds(pack(pa.array(values, kind)), [{} if x is None else {"x": x} for x in expected])


def test_structs_and_maps_become_keys(pack):
    rows = [{"n": 1, "o": [{"id": 1, "box": [0.5]}, {"id": 2, "box": []}]}, None, {"o": []}]
    assert_holds(
        pack(pa.array(rows)),
        [{"x/n": [1], "x/o/id": [1, 2], "x/o/box": [[0.5], []]}, {}, {"x/o/id": [], "x/o/box": []}],
    )
    pairs = pa.array([None, [("a", 1), ("b", 2)]], pa.map_(pa.string(), pa.int8()))
    assert_holds(pack(pairs), [{}, {"x/key": [b"a", b"b"], "x/value": [1, 2]}])


@pytest.mark.parametrize(
    ("values", "kind", "message"),
    [
        ([1, None, 1, 2**63], pa.uint64(), "row 3: 9223372036854775808 does not fit int64"),
        ([1, 10**30], pa.decimal128(38, 0), "row 1: 10{30} does not fit int64"),
        ([[], [1.0], None, [1.0, 1e300]], None, r"row 3: 1e\+300 is too large.*float64="),
        ([[[1]], [[1]], [[], [None]]], None, "row 2: a list holds null"),
        ([[[[1]]]], None, "over two deep"),
    ],
)
def test_what_cannot_be_stored_is_named_and_nothing_is_written(
    pack, tmp_path, values, kind, message
):
    with pytest.raises(tfr.EncodeError, match=f"key 'x': .*in.parquet.*{message}"):
        pack(pa.array(values, kind))
    assert [path.name for path in tmp_path.iterdir()] == ["in.parquet"]


@pytest.mark.parametrize("value", [16777217.0, Decimal("123456789.50")])
def test_a_large_float_that_would_change_is_refused(pack, value):
    with pytest.raises(tfr.EncodeError, match=r"row 2: float32 would change .*float64="):
        pack(pa.array([None, None, value]))


def test_durations_keep_one_unit(pack, tmp_path):
    with pytest.warns(UserWarning, match="a count of us"):
        assert_holds(pack([dt.timedelta(seconds=1)]), [{"x": [1_000_000]}])
    pq.write_table(pa.table({"x": pa.array([1], pa.duration("ns"))}), tmp_path / "ns.parquet")
    with pytest.raises(tfr.EncodeError, match=r"count of ns, but .* count of us"):
        parquet.pack(tmp_path / "*.parquet", tmp_path / "mixed")


def test_tfds_shards_give_their_examples(tmp_path):
    payloads = [tfr.encode({"label": n}) for n in range(2)]
    (tmp_path / "d").mkdir()
    for n, payload in enumerate(payloads):
        shard = tmp_path / f"d/d-train.parquet-0000{n}-of-00002"
        pq.write_table(pa.table({"data": [payload]}), shard)
    parquet.pack(tmp_path / "d", tmp_path / "out")
    assert list(tfr.read_records(tmp_path / "out")) == payloads


def test_too_many_columns_are_refused(tmp_path):
    table = pa.Table.from_arrays([pa.array([1])] * 50_001, [*map(str, range(50_001))])
    with pytest.raises(tfr.DecodeError, match="at most 50,000"):
        arrow.write(tmp_path / "out", table)


def test_float64_keeps_every_digit_or_refuses(pack):
    rows = tfr.read(pack([[math.pi, 1e300], []], float64=["x"]), {"x": tfr.Raw("float64")})
    assert [row["x"].tolist() for row in rows] == [[math.pi, 1e300], []]
    with pytest.raises(tfr.EncodeError, match="more digits than float64"):
        pack([2**53 + 1], float64=["x"])
    with pytest.raises(ValueError, match="float64= names 'y'"):
        pack([1.0], float64=["y"])


def test_a_partitioned_folder_keeps_the_columns_in_its_names(tmp_path):
    folder = tmp_path / "run=1"
    table = pa.table({"x": [1, 2], "year": [2023, 2024], "city": ["a b", None]})
    pq.write_to_dataset(table, folder, ["year", "city"])
    (folder / "_SUCCESS").touch()
    for source in (folder, folder / "*/*/*.parquet"):
        parquet.pack(source, tmp_path / "out", overwrite=True)
        assert_holds(
            tmp_path / "out",
            [{"x": [1], "year": [2023], "city": [b"a b"]}, {"x": [2], "year": [2024]}],
        )
    parquet.pack(next(folder.glob("year=2023/*/*")), tmp_path / "out", overwrite=True)
    assert_holds(tmp_path / "out", [{"x": [1]}])


def test_an_index_that_pandas_keeps_in_the_metadata_is_a_column(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"x": [5, 6]}, pandas.RangeIndex(10, 14, 2, name="id"))
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=1)
    parquet.pack(tmp_path / "a.parquet", tmp_path / "out")
    assert_holds(tmp_path / "out", [{"id": [10], "x": [5]}, {"id": [12], "x": [6]}])


def test_a_schema_decides_how_columns_are_stored(pack):
    schema = {"x": tfr.Raw("uint8", (1, 1, 2))}
    assert_holds(pack([[[[1, 2]]]], schema=schema), [{"x": [b"\1\2"]}])
    with pytest.raises(tfr.EncodeError, match=r"in\.parquet: row 2: 300 does not fit uint8"):
        pack([1, 2, 300], schema={"x": np.uint8})
    exact = {"x": tfr.Raw("float64") | None}
    path = pack([math.pi, None], schema=exact, float64=["x"])
    assert_holds(path, [{"x": [np.float64(math.pi).tobytes()]}, {}])


def test_files_must_agree_on_a_kind(tmp_path):
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"x": [0.5]}), tmp_path / "b.parquet")
    with pytest.raises(tfr.EncodeError, match=r"b\.parquet: the column gives float.*gave int64"):
        parquet.pack(tmp_path, tmp_path / "out")


def test_what_duckdb_writes_packs_and_it_reads_what_we_write(tmp_path):
    duckdb = pytest.importorskip("duckdb")
    name = uuid.UUID(int=1)
    query = f"select 1.5 as d, [1, 2] as l, {{'a': 'x'}} as s, uuid '{name}' as u"
    duckdb.sql(query).write_parquet(str(tmp_path / "in.parquet"))
    parquet.pack(tmp_path / "in.parquet", tmp_path / "out")
    assert_holds(tmp_path / "out", [{"d": [1.5], "l": [1, 2], "s/a": [b"x"], "u": [name.bytes]}])
    parquet.unpack(tmp_path / "out", tmp_path / "a.parquet")
    rows = duckdb.read_parquet(str(tmp_path / "a.parquet")).fetchall()
    assert rows == [(1.5, [1, 2], "x", name.bytes)]


def test_damage_in_our_file_is_found(tmp_path):
    stream = io.BytesIO()
    secret = np.random.default_rng(0).bytes(10_000)
    parquet.unpack(tfr.write(tmp_path / "a", [{"x": secret}]), stream)
    data = stream.getvalue()
    for damaged in (data[:-20], data.replace(secret[5000:5008], bytes(8)), b"x,y\n1,2\n", b""):
        with pytest.raises(tfr.DecodeError, match="not Parquet, or is damaged"):
            parquet.pack(io.BytesIO(damaged), tmp_path / "out")


def test_input_and_output_may_be_urls(tmp_path):
    pytest.importorskip("fsspec")
    source, url = tfr.write(tmp_path / "a", [{"x": 1}]), f"memory://{tmp_path.name}"
    parquet.unpack(source, f"{url}/a.parquet")
    parquet.pack(f"{url}/a.parquet", f"{url}/back")
    assert content(f"{url}/back") == content(source)


def test_the_commands(cli, tmp_path):
    [path] = tfr.write(tmp_path / "a", [{"x": 1}, {"x": 2}])
    assert "2 records" in cli("unpack", "parquet", path, "-o", tmp_path / "a.parquet").stdout
    cli("pack", "parquet", tmp_path / "a.parquet", "-o", tmp_path / "back.gz")
    assert content(tmp_path / "back.gz") == content(path)
    assert "overwrite" in cli("unpack", "parquet", path, "-o", path, status=2).stderr


def test_sparse_keys_survive_a_round_trip_in_many_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("tfrecord_lite.interop.tables.parquet_files._MAX_CELLS_PER_READ", 10_000)
    values = [7, 0.5, "text", [1, 2], tfr.BytesList(), None, tfr.FeatureList([[1], [2, 3]])]
    records = [{"k150_dense": n, f"k{n:03}": values[n % 7], f"k{n % 40}+": n} for n in range(300)]
    tfr.write(tmp_path / "in", records)
    parquet.unpack(tmp_path / "in", tmp_path / "table.parquet")
    parquet.pack(tmp_path / "table.parquet", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == (tmp_path / "in").read_bytes()


def test_a_huge_table_of_empty_cells_is_refused(tmp_path):
    tfr.write(tmp_path / "in", ({f"k{n}": n} for n in range(23_000)))
    with pytest.raises(tfr.DecodeError, match=r"528,977,000 empty cells.*keep="):
        parquet.unpack(tmp_path / "in", tmp_path / "table.parquet")
    assert not (tmp_path / "table.parquet").exists()
