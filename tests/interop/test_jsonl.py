import gzip
import io
import json
import math
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given

import tfrecord_lite as tfr
from tests.interop import tables
from tests.interop.tables import assert_holds, content, payload_of
from tfrecord_lite.interop import jsonl

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def pack(tmp_path):
    def run(text, **options):
        (tmp_path / "in.jsonl").write_bytes(text if isinstance(text, bytes) else text.encode())
        jsonl.pack(tmp_path / "in.jsonl", tmp_path / "out", overwrite=True, **options)
        return tmp_path / "out"

    return run


def round_trip(source, folder):
    jsonl.unpack(source, folder / "a.jsonl", overwrite=True)
    lines = (folder / "a.jsonl").read_text(encoding="utf-8").splitlines()
    objects = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    jsonl.pack(folder / "a.jsonl", folder / "back", overwrite=True)
    assert content(folder / "back") == content(source)
    return objects


@given(tables.datasets())
def test_any_records_make_the_round_trip(tmp_path, payloads):
    round_trip(tfr.write(tmp_path / "a", payloads), tmp_path)


def test_real_files_make_the_round_trip(corpus, tmp_path):
    for path in tables.example_files(corpus):
        round_trip(path, tmp_path)


def test_a_late_change_decides_the_form_of_earlier_lines(tmp_path):
    lines = round_trip(tfr.write(tmp_path / "a", tables.records_that_change_late()), tmp_path)
    assert lines[0] == {"grows": [1], "kind": {"$int64": [2]}, "text": {"$base64": "YQ=="}}


def test_floats_of_every_size_come_back_to_the_bit(tmp_path):
    bits = np.random.default_rng(0).integers(0, 2**32, 20_000, np.uint32)
    round_trip(tfr.write(tmp_path / "a", [{"x": bits.view(np.float32)}]), tmp_path)


def test_records_that_share_no_keys(tmp_path):
    lines = round_trip(tfr.write(tmp_path / "a", [{f"k{n}": n} for n in range(300)]), tmp_path)
    assert lines == [{f"k{n}": n} for n in range(300)]


FORMAT = """\
{"binary":{"$base64":"/wA="},"both":{"$context":null,"$steps":[]},"empty":{"$float":[]},\
"f":0.1,"ids":[1,2],"mixed":{"$int64":[1]},"n":-9223372036854775808,"name":"é",\
"odd":["NaN","-Infinity",-0.0,1.0],"steps":[[1],null,[]]}
{"f":null,"ids":[],"mixed":{"$bytes":["x"]},"steps":[]}
{}
"""


def test_the_stored_format(tmp_path, pack):
    first = {
        "binary": ("bytes_list", [b"\xff\0"]),
        "both": None,
        "empty": ("float_list", []),
        "f": ("float_list", [0.1]),
        "ids": ("int64_list", [1, 2]),
        "mixed": ("int64_list", [1]),
        "n": ("int64_list", [-(2**63)]),
        "name": ("bytes_list", ["é".encode()]),
        "odd": ("float_list", [math.nan, -math.inf, -0.0, 1]),
    }
    steps = [("int64_list", [1]), None, ("int64_list", [])]
    second = {"f": None, "ids": ("int64_list", []), "mixed": ("bytes_list", [b"x"])}
    payloads = [
        payload_of(first, {"steps": steps, "both": []}),
        payload_of(second, {"steps": []}),
        b"",
    ]
    source, text = tfr.write(tmp_path / "a", payloads), io.BytesIO()
    assert jsonl.unpack(source, text) == 3
    assert text.getvalue().decode() == FORMAT
    assert content(pack(FORMAT)) == content(source)


def test_a_stray_control_character_leaves_text_as_text_but_raw_arrays_are_binary(tmp_path):
    record = {"text": "word " * 50 + "\x01", "raw": np.arange(3).tobytes()}
    [line] = round_trip(tfr.write(tmp_path / "a", [record]), tmp_path)
    assert line["text"] == record["text"]
    assert [*line["raw"]] == ["$base64"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"x": 1}\n{"x": 1.5}', [{"x": [1.0]}, {"x": [1.5]}]),
        ('{"x": null}\n{}\n{"x": [true, false]}', [{"x": None}, {}, {"x": [1, 0]}]),
        ('{"x": NaN}\n{"x": -Infinity}', [{"x": [math.nan]}, {"x": [-math.inf]}]),
        ('{"x": "NaN"}\n{"x": 2}', [{"x": [math.nan]}, {"x": [2.0]}]),
        ('{"x": "NaN"}\n{"x": "007"}', [{"x": [b"NaN"]}, {"x": [b"007"]}]),
        ('{"a": {"b": {"c": 1}}}\n{"a": null}', [{"a/b/c": [1]}, {}]),
        (
            '{"o": [{"id": 1, "box": [0, 0.5]}, {"id": 2, "box": [1, 1]}]}\n{"o": []}',
            [{"o/id": [1, 2], "o/box": [[0.0, 0.5], [1.0, 1.0]]}, {}],
        ),
        ('{"m": [[1], [2, 3]]}\n{"m": null}\n{"m": []}', [{"m": [[1], [2, 3]]}, {}, {"m": []}]),
        ("\n", []),
        ("[]", []),
    ],
)
def test_kinds_are_inferred_from_the_whole_file(pack, text, expected):
    assert_holds(pack(text), expected)


ROWS = [{"a": 1, "b": "é\u2028"}, {"a": 2, "b": "[x]"}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + LINES,
        LINES.replace("\n", "\r\n"),
        LINES.replace("\n", "\r"),
        LINES.replace("\n", "\n \n\n"),
        LINES.rstrip(),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
        "".join(json.dumps(row, indent=2) for row in ROWS),
        gzip.compress(LINES.encode()),
    ],
)
def test_files_as_people_save_them(pack, text):
    assert_holds(pack(text), [{"a": [row["a"]], "b": [row["b"].encode()]} for row in ROWS])


@pytest.mark.parametrize("short", range(1, 45, 4))
def test_a_record_may_span_two_reads(pack, short):
    record = '{"a": [-Infinity, 1e-2], "b": "\\ud83d\\ude00", "c": false}'
    [found] = tables.plain(pack("[" + " " * (2**20 - short) + record + "]"))
    assert found == {"a": [-math.inf, np.float32(0.01)], "b": ["😀".encode()], "c": [0]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"x": "a"}', "number at line 1 and text at line 3"),
        ('{"x": [[1]]}', "list of lists at line 3 but not at line 1"),
        ('{"x": 16777217}', "integer 16777217 would become 16777216.*float64="),
        ('{"x": 1e39}', "too large for float32"),
        ('{"x": 1e999}', "too large even for float64"),
        ('{"y": 9223372036854775808}', "does not fit int64"),
        ('{"y": [1, null]}', "cannot have gaps"),
        ('{"y": [null]}', "cannot have gaps"),
        ('{"y": [{"a": 1}, {"b": 2}]}', "objects lack this key"),
        ('{"y": [{"a": 1}, 2]}', "mixes objects with 2"),
        ('{"y": [2, {"a": 1}]}', "expected a number"),
        ('{"y": [[[1]]]}', "over two deep"),
        ('{"y": [1, [2]]}', "unevenly"),
        ('{"y": {"z": 1}, "y/z": 2}', "both have this name"),
        ('{"y": 1, "y": 2}', "'y' twice"),
        ('{"x": 1' + "0" * 400 + "}", "too large even for float64"),
        ('{"y": "\\ud800"}', "surrogate"),
        ('{"\\ud800": 1}', "no UTF-8 form"),
        ('{"y": {"$base64": "*"}}', "base64"),
        ('{"y": {"$int64": [1.5]}}', "expected an integer"),
        ('{"y": {"$steps": [1]}}', "expected a tagged list"),
        ('{"y": ' * 40 + "1" + "}" * 40, "over 32 deep"),
        ('{"y": ' + "[" * 100_000, "nested too deeply|not valid JSON"),
        ("{'y': 1}", "not valid JSON.*double quotes"),
        ('{"y": 1', "cut short"),
        ('{"y": 1\n{"y": 2}', "on line 4"),
        ("[1, 2]", "expected a record"),
        ('[{"y": 1}', "closing bracket"),
        ("x,y", "found 'x,y'"),
        ('{"y": "open\n{"y": 2}', "not valid JSON at the end of line 3"),
    ],
    ids=lambda text: text[:30],
)
def test_what_cannot_be_stored_is_named_by_line_and_nothing_is_written(
    pack, tmp_path, line, message
):
    with pytest.raises(tfr.TFRecordError, match=f"in.jsonl[,:] line 3: .*({message})"):
        pack('{"x": 0.5}\n\n' + line)
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (LINES.encode("utf-16"), "Save it as UTF-8"),
        ('{"a": "é"}'.encode("cp1252"), "Save it as UTF-8"),
        (gzip.compress(LINES.encode())[:-9], "gzip file is damaged"),
    ],
)
def test_unreadable_files_say_what_to_do(pack, data, message):
    with pytest.raises(tfr.DecodeError, match=message):
        pack(data)


@pytest.mark.parametrize("number", [1700000001.0, -123456790.0, 16777216.5])
def test_a_large_float_that_would_change_needs_float64(pack, number):
    text = f'{{"x": {number!r}, "price": 19.99}}\n{{"x": [1, 2], "price": 0.1234567}}'
    with pytest.raises(tfr.EncodeError, match=r"key 'x': .*line 1: .*float64="):
        pack(text)
    rows = tfr.read(pack(text, float64=["x"]), {"x": tfr.Raw("float64")})
    assert [row["x"].tolist() for row in rows] == [[number], [1, 2]]


def test_float64_must_name_a_key_with_numbers(pack):
    with pytest.raises(ValueError, match="float64= names 'b'"):
        pack(LINES, float64=["b"])


def test_a_schema_decides_how_values_are_stored(pack):
    schema = {
        "n": float,
        "o/image": tfr.Raw("uint8", (2, 1, 1)),
        "steps": tfr.Steps(float | None),
        "blob": bytes | None,
    }
    text = '{"n": 1, "o": {"image": [[[1]], [[2]]]}, "steps": ["NaN", null], "blob": %s}\n'
    path = pack(text % '{"$base64": "/w=="}' + text % "null", schema=schema)
    row = {"n": 1, "o/image": [[[1]], [[2]]], "steps": [math.nan, None]}
    assert [*tfr.read_records(path)] == [
        tfr.encode(row | {"blob": blob}, schema) for blob in (b"\xff", None)
    ]
    with pytest.raises(tfr.EncodeError, match=r"key 'y': .*line 1: the schema has no such key"):
        pack('{"y": 1}', schema={"x": int | None})


def test_a_terminal_gets_no_control_or_direction_characters(tmp_path):
    class Terminal(io.BytesIO):
        def isatty(self):
            return True

    text = "a" * 200 + "\x7f\x9b\u202e"
    jsonl.unpack(tfr.write(tmp_path / "a", [{"x": text}]), terminal := Terminal())
    assert terminal.getvalue().decode("ascii").rstrip().isprintable()
    assert json.loads(terminal.getvalue()) == {"x": text}


def test_missing_folders_are_created_and_pack_can_append(tmp_path):
    jsonl.unpack(tfr.write(tmp_path / "a", [{"x": 1}]), tmp_path / "new/a.jsonl")
    for _ in range(2):
        jsonl.pack(tmp_path / "new/a.jsonl", tmp_path / "newer/a", append=True)
    assert_holds(tmp_path / "newer/a", [{"x": [1]}] * 2)


def test_a_long_string_may_span_several_reads(pack):
    text = "x" * (3 << 20)
    assert_holds(pack(json.dumps([{"a": text}] * 2)), [{"a": [text.encode()]}] * 2)


@pytest.mark.parametrize(
    "wrapper",
    [
        {"v": 1, "data": [{"x": 1}, {"x": 2}]},
        {"a": {"0": 1, "1": 2}},
        {"p": {"x": 1}, "q": {"x": 2}},
    ],
)
def test_one_object_that_may_hold_the_records_needs_brackets(pack, wrapper):
    with pytest.raises(tfr.DecodeError, match="one JSON object"):
        pack(json.dumps(wrapper))
    assert tfr.count(pack(json.dumps([wrapper]))) == 1


def test_one_plain_record_with_a_nested_object_packs(pack):
    assert_holds(pack('{"id": 1, "size": {"w": 2}}'), [{"id": [1], "size/w": [2]}])


def test_unpacked_large_floats_pack_again(tmp_path):
    numbers = np.float32([123456789, 1.7e18, 2**63, 9.223373e18, -3e38])
    round_trip(tfr.write(tmp_path / "a", [{"x": x, "all": numbers} for x in numbers]), tmp_path)


def test_a_long_record_is_measured_before_it_is_held(pack, monkeypatch):
    limits = {"CHUNK": 16, "MAX_UNMEASURED": 64, "MAX_LINE": 1000}
    for name, limit in limits.items():
        monkeypatch.setattr(f"tfrecord_lite.interop.tables.jsonl.reader._{name}_CHARACTERS", limit)
    line = json.dumps({"a": "é" * 900}, ensure_ascii=False)
    for data in (f"{line}\r\n{line}", gzip.compress(f"{line}\n{line}\n".encode())):
        assert_holds(pack(data), [{"a": ["é".encode() * 900]}] * 2)
    with pytest.raises(tfr.DecodeError, match=r"line 2: .*limit of 2 GiB"):
        pack(f'{line}\n{{"a": "' + "x" * 2000)
    with pytest.raises(tfr.DecodeError, match="each record on one line"):
        pack('{"a": [' + "1,\n" * 100)


def test_a_folder_of_splits_is_pooled_only_by_a_glob(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("train.jsonl", "test.jsonl", "train.md"):
        (tmp_path / "in" / name).write_text('{"x": 1}')
    with pytest.raises(ValueError, match=r'in/\*train\*".*in/\*\*"'):
        jsonl.pack(tmp_path / "in", tmp_path / "out")
    assert jsonl.pack(tmp_path / "in/*train*", tmp_path / "one")[0].records == 1
    assert jsonl.pack(tmp_path / "in/**", tmp_path / "both")[0].records == 2


def test_partition_folders_give_keys(tmp_path):
    for year in (2023, 2024):
        (tmp_path / f"in/year={year}").mkdir(parents=True)
        (tmp_path / f"in/year={year}/part.json").write_text('{"x": 1}')
    jsonl.pack(tmp_path / "in", tmp_path / "out")
    assert_holds(tmp_path / "out", [{"x": [1], "year": [year]} for year in (2023, 2024)])


def test_a_pattern_finds_tables_as_it_finds_records(tmp_path, monkeypatch):
    folder = tmp_path / "run=[2]"
    (folder / "day1").mkdir(parents=True)
    (folder / "day1/a.jsonl").write_text('{"x": 1}')
    (folder / "day1/b.json").write_text('{"x": 2}')
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    for source in (folder / "*/*.json*", "~/run=[2]/*/*.json*", "~/run=[2]"):
        jsonl.pack(source, tmp_path / "out", overwrite=True)
        assert_holds(tmp_path / "out", [{"x": [1]}, {"x": [2]}])


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_a_link_to_a_folder_repeats_no_row(tmp_path):
    (tmp_path / "in/day1").mkdir(parents=True)
    (tmp_path / "in/day1/a.jsonl").write_text('{"x": 1}')
    (tmp_path / "in/latest").symlink_to("day1")
    assert jsonl.pack(tmp_path / "in/*/*.jsonl", tmp_path / "out")[0].records == 1


def test_a_folder_packs_as_one_dataset_into_splits(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/part-0.json").write_text('{"x": 1}\n' * 3)
    (tmp_path / "in/part-1.jsonl").write_text('{"x": 0.5}')
    (tmp_path / "in/_log.json").write_text("not a table")
    train, val = jsonl.pack(tmp_path / "in", tmp_path / "out", splits={"train": 0.75, "val": 0.25})
    assert (train.split, train.records, val.records) == ("train", 3, 1)
    rows = tfr.read(train.paths + val.paths, {"x": float})
    assert sorted(row["x"] for row in rows) == [0.5, 1, 1, 1]


def test_damage_stops_it_or_is_reported_once(tmp_path):
    [path] = tfr.write(tmp_path / "a", [{"x": n} for n in range(3)])
    with open(path, "r+b") as file:
        file.seek(14)
        file.write(b"\xff")
    (tmp_path / "a.jsonl").write_text("earlier")
    with pytest.raises(tfr.CorruptRecordError):
        jsonl.unpack(path, tmp_path / "a.jsonl", overwrite=True)
    assert {p.name for p in tmp_path.iterdir()} == {"a", "a.jsonl"}
    assert (tmp_path / "a.jsonl").read_text() == "earlier"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert jsonl.unpack(path, tmp_path / "a.jsonl", overwrite=True, on_corrupt="skip") == 2
    assert [each.category for each in caught] == [tfr.CorruptRecordWarning]


def test_a_record_that_is_no_example_is_named(tmp_path):
    source = tfr.write(tmp_path / "a", [{"x": 1}] * 40 + [b"plain text"])
    with pytest.raises(tfr.DecodeError, match="record 40"):
        jsonl.unpack(source, io.BytesIO())


def test_inputs_are_never_overwritten(tmp_path):
    [path] = tfr.write(tmp_path / "a", [{"x": 1}])
    jsonl.unpack(path, tmp_path / "a.jsonl", overwrite=True)
    for convert, name in [(jsonl.unpack, path), (jsonl.pack, tmp_path / "a.jsonl")]:
        with pytest.raises(ValueError, match="overwrite"):
            convert(name, name)


def test_the_commands(cli, tmp_path):
    result = cli(
        "pack", "jsonl", "-", "-o", tmp_path / "new/a", "--shards", 2, "--json", input=LINES
    )
    assert json.loads(result.stdout)["records"] == 2
    printed = cli("unpack", "jsonl", tmp_path / "new/a@2", "-o", "-").stdout
    assert [*map(json.loads, printed.splitlines())] == ROWS
    assert "2 records" in cli("unpack", "jsonl", tmp_path / "new", "-o", tmp_path / "a.gz").stdout
    assert gzip.decompress((tmp_path / "a.gz").read_bytes()).decode() == printed
    assert "line 1" in cli("pack", "jsonl", "-", "-o", tmp_path / "b", input="{", status=1).stderr
