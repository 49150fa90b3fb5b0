"""The same words stand for a missing value in every reader of CSV files."""

import pytest

import tfrecord_lite as tfr
from tests.detection.annotations.support import write_files
from tfrecord_lite import detection
from tfrecord_lite.interop import table

each_word = pytest.mark.parametrize("word", ["NA", "n/a", "#N/A", "nan", "NULL", "None", *"-?."])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.extras
@each_word
def test_a_missing_value_does_not_make_the_first_row_a_header(word):
    write_files(".", {"a.csv": f"cat,1\ndog,{word}\nbird,3\n"})
    with pytest.raises(tfr.DecodeError, match="the first row looks like data"):
        table.pack("a.csv", "out", text="1")


@each_word
def test_a_row_of_missing_values_is_an_image_without_boxes(word):
    rows = f"filename,class,xmin,ymin,xmax,ymax\na.jpg,cat,1,2,30,40\nb.jpg{f',{word}' * 5}"
    write_files("d", {"a.csv": rows, "a.jpg": None, "b.jpg": None})
    detection.pack("csv", "d/a.csv", "out")
    assert [len(sample.truth) for sample in detection.read("out")] == [1, 0]
