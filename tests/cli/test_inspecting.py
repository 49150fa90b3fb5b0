import json
import os
import subprocess
import sys

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.frames import flipped, frame, framed
from tests.marks import needs_symlinks

RECORD = {
    "label": 3,
    "scores": [0.5, float("nan")] * 200,
    "name": np.array("P_1", "U8").tobytes(),
    "it's \x1b[2J": "\x1b[31mred",
    "steps": tfr.FeatureList([1, 2]),
}


@pytest.fixture
def valid(tmp_path):
    return tfr.write(tmp_path / "valid", [RECORD] * 7)[0]


@pytest.fixture
def damaged(tmp_path):
    data = flipped(framed([b"one", b"two", b"three"]), 8 * 32) + b"?" * 40 + frame(b"four")
    (tmp_path / "damaged").write_bytes(data)
    return tmp_path / "damaged"


def test_count(cli, valid):
    with open(valid, "rb") as stdin:
        assert cli("count", valid, "-", stdin=stdin).stdout == "14\n"
    assert json.loads(cli("count", valid, "--json").stdout) == {"records": 7}


def test_head_shortens_values_and_keeps_text_from_the_terminal(cli, valid):
    printed = cli("head", valid, "-n", 2).stdout
    assert (printed.count("label"), printed.count("P_1")) == (2, 2)
    assert max(map(len, printed.splitlines())) < 200
    assert "\x1b" not in printed
    records = json.loads(cli("head", valid, "--json").stdout, parse_constant=pytest.fail)["records"]
    assert [record["index"] for record in records] == [0, 1, 2, 3, 4]


def test_head_and_describe_select_records(cli, tmp_path):
    boxes = {f"image/detection/bbox/{side}": [0.5] for side in ("xmin", "ymin", "xmax", "ymax")}
    [path] = tfr.write(tmp_path / "a", [{"label": n % 3, **boxes} for n in range(30)])

    def shown(*flags):
        records = json.loads(cli("head", path, "--json", *flags).stdout)["records"]
        return [record["index"] for record in records]

    for mode in ([], ["--detections"]):
        assert shown(*mode, "--where", "label = 1", "--start", 2, "-n", 2) == [7, 10]
    sample = shown("--sample", 8)
    assert (len(sample), max(sample) > 8) == (8, True)
    assert "more records" in cli("head", path, "--detections", "--start", 24).stderr
    assert not cli("head", path, "--detections", "--start", 25).stderr
    assert cli("describe", path, "--where", "label = 1").stdout.startswith("10 matching records")


def test_describe_prints_a_schema_that_can_be_pasted(cli, valid):
    printed = cli("describe", valid).stdout
    assert "NumPy UTF-32 text" in printed
    assert "1,400 NaN" in printed
    assert "\x1b" not in printed
    names = {}
    exec(printed[printed.index("import tfrecord_lite") :], names)
    assert names["schema"] == tfr.infer_schema(valid)
    assert next(tfr.read(valid, names["schema"]))["name"] == "P_1"


def test_describe_prints_the_data_of_the_python_function(cli, valid):
    assert json.loads(cli("describe", valid, "--json").stdout) == tfr.describe(valid).to_dict()


def test_describe_says_when_it_samples(cli, tmp_path):
    (tmp_path / "a").write_bytes(frame(tfr.encode({"x": 1})) * 900_000)
    assert cli("describe", tmp_path / "a").stdout.startswith("A sample of")


def test_describe_gives_count_and_sizes_of_other_payloads(cli, tmp_path):
    tfr.write(tmp_path / "a", [b"\xff", b"\xff" * 9])
    assert "2 records in 1 file, of 1 to 9 bytes" in cli("describe", tmp_path / "a").stdout


def test_verify(cli, valid, damaged):
    result = cli("verify", valid)
    assert (result.stdout, result.stderr) == ("OK: 7 intact records in 1 file.\n", "")
    printed = cli("verify", damaged, valid, status=1).stdout
    assert "record 1 at byte 19" in printed
    assert "2 faults in 1 file; 10 intact records in 2 files" in printed
    report = json.loads(cli("verify", damaged, "--json", status=1).stdout)
    assert [(error["index"], error["offset"]) for error in report["errors"]] == [(1, 19), (3, 59)]


def test_repair_says_what_it_kept_lost_and_guessed(cli, valid, damaged, tmp_path):
    printed = cli("repair", damaged, "-o", tmp_path / "new/out.gz", status=1).stdout
    assert list(tfr.read_records(tmp_path / "new/out.gz")) == [b"one", b"three", b"four"]
    for said in ("Kept:    3 records", "59 bytes in 2 places", "Guessed: 1 record start"):
        assert said in printed
    assert "Lost:    nothing" in cli("repair", valid, "-o", tmp_path / "out").stdout


@pytest.mark.parametrize("link", [os.link, pytest.param(os.symlink, marks=needs_symlinks)])
def test_repair_never_overwrites_its_input(cli, damaged, tmp_path, link):
    before = damaged.read_bytes()
    link(damaged, tmp_path / "link")
    assert "overwrite" in cli("repair", damaged, "-o", tmp_path / "link", status=2).stderr
    assert damaged.read_bytes() == before


def test_exit_statuses(cli, damaged, tmp_path):
    assert "record 1 at byte 19" in cli("count", damaged, status=1).stderr
    assert cli("count", damaged, "--skip-corrupt").stdout == "3\n"
    assert "no such file" in cli("head", tmp_path / "absent", status=2).stderr
    assert "usage" in cli(status=2).stderr


def test_a_closed_pipe_is_no_error(tmp_path):
    tfr.write(tmp_path / "a", [RECORD] * 2000)
    command = [sys.executable, "-m", "tfrecord_lite", "head", "-n", "2000", tmp_path / "a"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
