import csv
import gzip
import io
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrecord_lite as tfr
from tests.interop.tables import assert_holds, content
from tfrecord_lite.interop import jsonl, parquet, table

pytest.importorskip("pyarrow")
pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("error::UserWarning")]


@pytest.fixture
def pack(tmp_path):
    def run(data, name="in.csv", **options):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        table.pack(tmp_path / name, tmp_path / "out", overwrite=True, **options)
        return tmp_path / "out"

    return run


def column(*cells):
    return "x,n\n" + "".join(f'"{cell}",1\n' for cell in cells)


def assert_column(path, values):
    assert_holds(path, [{"n": [1]} if x is None else {"n": [1], "x": [x]} for x in values])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0", " -5 ", "", str(2**63 - 1)], [0, -5, None, 2**63 - 1]),
        (
            ["1", "2.5", "1e-02", ".5", "-inf", "NaN"],
            [1.0, 2.5, np.float32(0.01).item(), 0.5, -math.inf, math.nan],
        ),
        (["1.250"], [1.25]),
        (["1,200.5", "3"], [1200.5, 3.0]),
        (["1,200,000", "1,250"], [1200000, 1250]),
        (["007", "12", str(2**63), "+4930123456"], [b"007", b"12", b"%d" % 2**63, b"+4930123456"]),
        (["01.02.2024", "1.2.3"], [b"01.02.2024", b"1.2.3"]),
        (["2024-01-02", "01/02/2024", "12:30"], [b"2024-01-02", b"01/02/2024", b"12:30"]),
        (["True", "NA", "", " a "], [b"True", b"NA", b"", b" a "]),
        (["a\r\nb", 'say ""hi""'], [b"a\r\nb", b'say "hi"']),
    ],
)
def test_types_are_inferred(pack, cells, expected):
    assert_column(pack(column(*cells)), expected)


@pytest.mark.parametrize("cell", ["+4", "12E3", "3,7", "1e+999", "NA", "5%", "l0"])
def test_a_column_of_nearly_all_numbers_is_refused(pack, cell):
    with pytest.raises(tfr.EncodeError, match=r"in.csv, line 4: .*text="):
        pack(column("1", "2", cell))
    assert_column(pack(column("1", "2", cell), text=["x"]), [b"1", b"2", cell.encode()])


def test_the_options_that_the_refusal_names_work(pack):
    assert_column(pack(column("1", "NA"), null=["NA"]), [1, None])
    assert_column(pack(column("1.10", "2"), text=["x"]), [b"1.10", b"2"])
    assert_column(pack(column("1,250"), decimal=","), [1.25])
    assert_column(pack(column("1,250"), decimal="."), [1250])
    for ambiguous in ("x;n\n1.250;1", column("1,250")):
        with pytest.raises(tfr.EncodeError, match="decimal="):
            pack(ambiguous)
    assert_column(pack("x;n\n1.200,5;1"), [1200.5])
    assert_column(pack("x;n\n1.250;1", decimal="."), [1.25])
    assert_column(pack("x;n\n1,250;1\n1,5;1"), [1.25, 1.5])
    assert_holds(pack("x\na;b", delimiter=","), [{"x": [b"a;b"]}])
    with pytest.raises(ValueError, match="text= names 'y'"):
        pack(column("1"), text=["y"])


def test_a_late_cell_decides_the_type_of_earlier_files_and_chunks(tmp_path):
    (tmp_path / "day=1").mkdir()
    (tmp_path / "day=2").mkdir()
    (tmp_path / "day=1/a.csv").write_text("x,pad\n" + f"1,{'a' * (3 << 20)}\n" * 3)
    (tmp_path / "day=2/a.tsv").write_text("y\tx\nb\t0.5\n")
    table.pack(tmp_path, tmp_path / "out")
    rows = tfr.read(tmp_path / "out", {"x": float, "day": int})
    assert [(row["x"], row["day"]) for row in rows] == [(1, 1)] * 3 + [(0.5, 2)]


def test_large_numbers_never_change(pack):
    with pytest.raises(tfr.EncodeError, match=r"line 2: .* 123456789.0 would change"):
        pack(column("123456789.0"), schema={"n": int})
    with pytest.raises(tfr.EncodeError, match=r"line 3: .* 16777217 would change"):
        pack(column("0.5", "16777217"))
    rows = tfr.read(pack(column("0.5", "16777217"), float64=["x"]), {"x": tfr.Raw("float64")})
    assert [row["x"].item() for row in rows] == [0.5, 16777217]


def test_a_schema_decides_the_types(pack):
    schema = {"a": str, "b": float, "c": int | None, "d": int | None}
    path = pack("a,b,c,d\n1,2,3.0,\n4,5,,\n", schema=schema)
    assert_holds(path, [{"a": [b"1"], "b": [2.0], "c": [3]}, {"a": [b"4"], "b": [5.0]}])
    with pytest.raises(tfr.EncodeError, match="line 2: expected a plain number, not 'n/a'"):
        pack("a,b\n1,n/a", schema=schema)


def test_a_schema_may_name_only_some_columns(pack):
    path = pack("ok,n,f,s\nTrue,1,,a\nFALSE,,0.5,\n", schema={"ok": bool})
    assert_holds(path, [{"ok": [1], "n": [1], "s": [b"a"]}, {"ok": [0], "f": [0.5]}])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "UTF8"])
def test_an_encoding_can_be_named(pack, encoding):
    assert_column(pack(column("é").encode(encoding), encoding=encoding), ["é".encode()])
    with pytest.raises(ValueError, match="encoding= takes"):
        pack(column(1), encoding="nothing")


@pytest.mark.parametrize("header", ["", "x,n\n"])
def test_columns_name_the_keys(pack, header):
    assert_column(pack(header + "a,1\nb,1\n", columns="x,n"), [b"a", b"b"])


CLEAN = "a,b\n1,é\n2,y\n"


@pytest.mark.parametrize(
    "data",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n \n"),
        CLEAN.rstrip(),
        CLEAN + ",\n,\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("a,b", " a , b "),
        CLEAN.replace(",", ", ").replace("y", '"y"'),
        *(CLEAN.replace(",", delimiter) for delimiter in ";\t|"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Title\n" + CLEAN.replace(",", ";"),
        "Sales, March\n\n" + CLEAN.replace(",", ";"),
        "Title,\nMarch,\n,\n" + CLEAN,
        '"a","b"\n"1","é"\n"2","y"\n',
        gzip.compress(CLEAN.encode()),
    ],
)
def test_files_as_people_save_them(pack, data):
    assert_holds(pack(data), [{"a": [1], "b": ["é".encode()]}, {"a": [2], "b": [b"y"]}])


def test_a_tsv_file_without_quoting_keeps_its_quotes(pack):
    path = pack('x\tn\n"Hi" she said\t1\n"open\t1\n', "in.tsv")
    assert_column(path, [b'"Hi" she said', b'"open'])
    path = pack('x\tn\n"open\t1\nmid\t1\nshut"\t1\n', "in.tsv")
    assert_column(path, [b'"open', b"mid", b'shut"'])
    assert_column(pack('x\tn\n"two\nlines"\t1\n', "in.tsv"), [b"two\nlines"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a,b\n1,2\n3\n", "line 3: the row has 1 cells"),
        ("text\nHello, you\nGo, now\n", "line 2: the row has 2 cells"),
        ("a,\nx,y\nz,w\n", "column 2 has values but no heading"),
        ("", "the file is empty"),
        ("31,baker\n44,nurse\n", "line 1: the first row looks like data.*columns="),
        ("2024-01-01,a\n2024-01-02,b\n", "looks like data"),
        pytest.param("a," * 50_000 + "a\n", "over 50,000 columns", id="wide"),
        ('a,b\n1,"open\n2,x\n', "line 2: the row is not valid CSV"),
        ('a,b\n1,"Hi" she said\n', "line 2: the row is not valid CSV"),
        ("a,a\n1,2\n", "2 columns have the heading 'a'"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        ("a,b\n1,2".encode("utf-16-le"), "Save it as UTF-8"),
    ],
)
def test_a_malformed_file_is_refused(pack, tmp_path, data, message):
    with pytest.raises(tfr.DecodeError, match=message):
        pack(data)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (",a\n0,1\n", [{"index": [0], "a": [1]}]),
        ("0,1\n3,4\n", [{"0": [3], "1": [4]}]),
        ("2019,2020\n3,4\n", [{"2019": [3], "2020": [4]}]),
        ("a\n1\n\n2\n", [{"a": [1]}, {"a": [2]}]),
        # As format version 2 has whole floats, and text.
        ('"a","b"\n"3.0",2\n', [{"a": [3.0], "b": [2]}]),
        ('"a"\n"1"\n"2"\n"x"\n', [{"a": [b"1"]}, {"a": [b"2"]}, {"a": [b"x"]}]),
        ('"a"\n"1,200.5"\n', [{"a": [b"1,200.5"]}]),
        ('"a","b"\n"1",2\n,\n', [{"a": [b"1"], "b": [2]}, {}]),
    ],
)
def test_layouts_that_tools_write(pack, data, expected):
    assert_holds(pack(data), expected)


def test_a_row_has_a_limit(pack, monkeypatch):
    monkeypatch.setattr("tfrecord_lite.storage.csv_rows._MAX_ROW_CHARACTERS", 99)
    for row in ("x" * 100, '"x\n",' * 50):
        with pytest.raises(tfr.DecodeError, match="line 2: the row has over 99 characters"):
            pack("a,b\n" + row)


def test_formulas_stay_text_and_come_back(tmp_path):
    texts = ["=1+1", "+x", "-5", "@a", "\t=b", " =c", "'=d", "''-e", "'plain"]
    source = tfr.write(tmp_path / "a", [{"=k": text, "n": -1} for text in texts])
    table.unpack(source, tmp_path / "new/a.csv")
    with open(tmp_path / "new/a.csv", newline="") as file:
        cells, numbers = zip(*csv.reader(file), strict=True)
    assert [*cells] == ["'=k", *(f"'{text}" for text in texts[:-1]), "'plain"]
    assert numbers[1] == "-1"
    table.pack(tmp_path / "new/a.csv", tmp_path / "back")
    assert content(tmp_path / "back") == content(source)


TEXTS = st.text("a1 ,;.\t\"'=-\r\né\ufeff", max_size=4)
VALUES = [TEXTS, st.sampled_from(["1", "3.0", "1.10", "1,200.5"]), st.integers(-(2**63), 2**63 - 1)]
COLUMNS = st.dictionaries(
    TEXTS.filter(bool), st.sampled_from([*VALUES, st.floats(width=32)]), min_size=1, max_size=3
)
TABLES = COLUMNS.flatmap(
    lambda columns: st.lists(st.fixed_dictionaries({}, optional=columns), max_size=5)
).filter(lambda rows: any(rows) or not rows)


@given(TABLES, st.sampled_from(["a.csv", "a.tsv.gz"]))
def test_plain_records_make_the_round_trip(tmp_path, rows, name):
    source = tfr.write(tmp_path / "records", map(tfr.encode, rows))
    assert table.unpack(source, tmp_path / name, overwrite=True) == len(rows)
    table.pack(tmp_path / name, tmp_path / "back", overwrite=True)
    assert content(tmp_path / "back") == content(source)


def test_whole_floats_and_their_text_stay_apart(tmp_path):
    source = tfr.write(tmp_path / "a", [{"f": x, "s": "3.0"} for x in (0.0, -3.0, 2.0**30)])
    table.unpack(source, tmp_path / "a.csv")
    table.pack(tmp_path / "a.csv", tmp_path / "back")
    assert content(tmp_path / "back") == content(source)


def test_floats_of_every_size_come_back_to_the_bit(tmp_path):
    bits = np.random.default_rng(0).integers(0, 2**32, 20_000, np.uint32)
    with tfr.Writer(tmp_path / "a") as writer:
        writer.write_batch({"x": bits.view(np.float32)})
    table.unpack(tmp_path / "a", tmp_path / "a.csv")
    table.pack(tmp_path / "a.csv", tmp_path / "back")
    assert content(tmp_path / "back") == content(tmp_path / "a")


def test_text_is_quoted_and_numbers_are_not(tmp_path):
    source = tfr.write(tmp_path / "a", [{"zip": "98101", "x": [1]}, {"x": np.empty(0, int)}])
    table.unpack(source, output := io.BytesIO())
    assert output.getvalue() == b'"x","zip"\n1,"98101"\n,\n'


@pytest.mark.parametrize("value", [[1, 2], b"\xff", tfr.FeatureList([1])], ids=repr)
def test_what_no_cell_can_hold_is_refused(tmp_path, value):
    source = tfr.write(tmp_path / "a", [{"x": value}])
    with pytest.raises(ValueError, match=r"the key 'x' holds .* jsonl or parquet"):
        table.unpack(source, tmp_path / "a.csv")
    assert not (tmp_path / "a.csv").exists()


def test_a_terminal_gets_no_control_or_direction_characters(tmp_path):
    class Terminal(io.BytesIO):
        def isatty(self):
            return True

    table.unpack(tfr.write(tmp_path / "a", [{"x": "é\x1b[2J\u202e"}]), terminal := Terminal())
    assert terminal.getvalue().decode() == '"x"\n"é\\x1b[2J\\u202e"\n'


@pytest.mark.parametrize("format", ["table", "jsonl", "parquet"])
def test_unpack_selects_records_and_edits_keys(cli, tmp_path, format):
    rows = [{"n": "text"}] + [{"id": n, "n": n % 2, "list": [1, 2]} for n in range(9)]
    [source] = tfr.write(tmp_path / "a", map(tfr.encode, rows))
    flags = ["--where", "id > 2", "--start", 1, "-n", 2, "--drop", "list", "--rename", "n=odd"]
    cli("unpack", format, source, "-o", tmp_path / "b", *flags)
    {"table": table, "jsonl": jsonl, "parquet": parquet}[format].pack(
        tmp_path / "b", tmp_path / "back"
    )
    assert_holds(tmp_path / "back", [{"id": [4], "odd": [0]}, {"id": [5], "odd": [1]}])


def test_both_passes_see_the_same_shuffled_sample(tmp_path):
    source = tfr.write(tmp_path / "a", [{f"k{n}": n} for n in range(40)])
    assert table.unpack(source, tmp_path / "b", sample_size=3, shuffle=tfr.Shuffle(0)) == 3
    table.pack(tmp_path / "b", tmp_path / "back")
    assert [len(row) for row in tfr.read(tmp_path / "back")] == [1, 1, 1]


def test_the_commands(cli, tmp_path):
    flags = ["--null", "NA", "--text", "zip", "--delimiter", ":"]
    cli("pack", "table", "-", "-o", tmp_path / "a", *flags, input="zip:n\n01:NA\n2:3\n")
    printed = cli("unpack", "table", tmp_path / "a", "-o", "-", "--delimiter", "tab").stdout
    assert printed == '"n"\t"zip"\n\t"01"\n3\t"2"\n'


@pytest.mark.parametrize("delimiter", [",", ", ", "\t"])
def test_only_a_quoted_empty_cell_is_empty_text(pack, delimiter):
    rows = [["a", "b", "c", "d"], ['"x""\r\n,"""', "", '""', 'y""'], ['""', "z", "", '""']]
    path = pack("\n".join(map(delimiter.join, rows)))
    expected = (
        {"a": [b'x"\r\n,"'], "c": [b""], "d": [b'y""']},
        {"a": [b""], "b": [b"z"], "d": [b""]},
    )
    assert_holds(path, [*expected])


def test_an_empty_cell_that_ends_the_file_after_a_quoted_one_has_no_key(pack):
    assert_holds(pack('a,b\nx,y\n"z",'), [{"a": [b"x"], "b": [b"y"]}, {"a": [b"z"]}])
