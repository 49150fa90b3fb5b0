"""`pack table` and `pack csv` find the same rows in a file."""

import pytest

import tfrecord_lite as tfr
from tests.detection.annotations.support import write_files
from tfrecord_lite import detection
from tfrecord_lite.interop import table

HEADER = "filename,xmin,ymin,xmax,ymax,class\n"
ROW = "a.jpg,1,2,30,40,"
CLEAN = f"{HEADER}{ROW}cat\n{ROW}dog\n"
LONG = "x" * 200_000


def pack_table(file, output):
    table.pack(file, output)
    return [row["class"] for row in tfr.read(output, {"class": str})]


def pack_csv(file, output):
    [sample] = detection.read(detection.pack("csv", file, output).paths)
    return list(sample.truth.names)


@pytest.fixture(params=[pytest.param(pack_table, marks=pytest.mark.extras), pack_csv])
def classes_in(request, tmp_path):
    def run(text):
        folder = write_files(tmp_path / "in", {"set.csv": text, "images/a.jpg": None})
        return request.param(folder / "set.csv", tmp_path / "out.tfrecord")

    return run


CASES = {
    "byte order mark": ("\ufeff" + CLEAN, "cat"),
    "CRLF": (CLEAN.replace("\n", "\r\n"), "cat"),
    "CR": (CLEAN.replace("\n", "\r"), "cat"),
    "blank lines": ("\n" + CLEAN.replace("\n", "\n \n"), "cat"),
    "empty rows": (CLEAN + ",,,,,\n" * 2, "cat"),
    "empty columns": (CLEAN.replace("\n", ",,\n"), "cat"),
    "spaces": (CLEAN.replace("cat", '"cat"').replace(",", ", "), "cat"),
    **{repr(each): (CLEAN.replace(",", each), "cat") for each in ";\t|"},
    "sep line": ("sep=;\n" + CLEAN.replace(",", ";"), "cat"),
    "quotes": (CLEAN.replace("cat", '"cat, ""big"""'), 'cat, "big"'),
    "TSV without quoting": (CLEAN.replace(",", "\t").replace("cat", '"big" cat'), '"big" cat'),
    "escaped formula": (CLEAN.replace("cat", "'=cat"), "=cat"),
    "apostrophe": (CLEAN.replace("cat", "'cat"), "'cat"),
    "long cell": (f"{HEADER[:-1]},note\n{ROW}cat,{LONG}\n{ROW}dog,\n", "cat"),
}


@pytest.mark.filterwarnings("ignore:.note.. left out")
@pytest.mark.parametrize(("text", "first"), CASES.values(), ids=CASES)
def test_the_same_rows_are_read(classes_in, text, first):
    assert classes_in(text) == [first, "dog"]


@pytest.mark.parametrize("cell", ['"cat', '"big" cat'])
@pytest.mark.parametrize(("above", "line"), [("", 2), ("sep=,\n\n", 4)])
def test_a_misplaced_quote_is_refused_with_its_line(classes_in, cell, above, line):
    with pytest.raises(tfr.TFRecordError, match=f"line {line}: the row is not valid CSV"):
        classes_in(above + CLEAN.replace("cat", cell))


def test_a_title_is_passed_over(classes_in):
    assert classes_in("Boxes of March\n\n" + CLEAN) == ["cat", "dog"]


def test_pack_csv_reads_a_named_encoding(tmp_path):
    file = write_files(tmp_path / "in", {"images/a.jpg": None}) / "set.csv"
    file.write_bytes(CLEAN.replace("cat", "café").encode("cp1252"))
    with pytest.raises(tfr.TFRecordError, match="encoding="):
        detection.pack("csv", file, tmp_path / "out")
    [sample] = detection.read(
        detection.pack("csv", file, tmp_path / "out", encoding="cp1252").paths
    )
    assert list(sample.truth.names) == ["café", "dog"]
