import pytest

from tests.detection.annotations.making import (
    HEADINGS,
    lay_out,
    packed,
    packed_splits,
    picture,
    refusal,
)

ROW = "a.jpg,100,50,café,10.5,5,40,25"
BOX = ("café", 10.5, 5, 40, 25)


def _dataset(text, width=100):
    return lay_out("d", {"set.csv": text, "images/a.jpg": picture(size=(width, 50))}) / "set.csv"


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{HEADINGS}\r\n\r\n{ROW}\r\n,,,,,,,\r\n",
        f"{HEADINGS}\r{ROW}\r{HEADINGS}\r",
        f"sep=;\n{HEADINGS.replace(',', ';')}\na.jpg;100;50;café;10,5;5;40;25",
        f"My labels,,\n\n{HEADINGS}\n{ROW}".replace(",", "\t"),
        f"{HEADINGS},,\n{ROW},,".replace(",", " , "),
        ',Y Max,X_Max,YMIN,xmin,Label,File Name,note\n0,25,40,5,"10,5",café,A.JPG,"a, b"',
        "image,x1,y1,x2,y2,class\na,10.500,5,4e1,25.0,café",
    ],
)
def test_files_as_people_save_them(text):
    assert packed("csv", _dataset(text)) == {"a.jpg": [BOX]}


@pytest.mark.parametrize(
    ("row", "corners"),
    [
        ("a.jpg;2.000;50;cat;10,5;5;1.250;25", (10.5, 1250)),
        ("a.jpg;2000;50;cat;1,250;5;40,5;25", (1.25, 40.5)),
        ("a.jpg;2000;50;cat;10;5;1,250.5;25", (10, 1250.5)),
    ],
)
def test_other_cells_tell_decimals_from_thousands(row, corners):
    (box,) = packed("csv", _dataset(f"{HEADINGS.replace(',', ';')}\n{row}", 2000))["a.jpg"]
    assert box[1::2] == corners


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'{HEADINGS}\na.jpg,,,cat,1,5,"1,250",25', "line 2: xmax is 1,250, in which"),
        (f"{HEADINGS}\n\na.jpg,,,cat,10,5,5,40,25", "line 3: '25' is past the last column"),
        (f"{HEADINGS}\na.jpg,,,cat,10,5", "xmax is missing"),
        (f"{HEADINGS}\na.jpg,,,,10,5,40,25", "the class is missing"),
        (f"{HEADINGS}\n,,,cat,10,5,40,25", "the filename is missing"),
        (f"{HEADINGS}\na.jpg,,,cat,.1,.2,.5,.9", "not run from 0 to 1"),
        (f'{HEADINGS},note\n{ROW},"big\n{ROW},', "line 2 is not valid CSV"),
        ("filename,class,x,y,w,h\n", "no column headed xmin, ymin, xmax, ymax"),
        (f"{HEADINGS},Class\n", "two columns are headed 'class'"),
        (f"{HEADINGS}\n{ROW}".encode("cp1252"), "line 2 is not UTF-8"),
        (HEADINGS, "no pictures"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(text, cause):
    (line,) = refusal("csv", _dataset(text))
    assert cause in line


def test_splits_come_from_file_names_or_a_column():
    files = {"data/train_labels.csv": f"{HEADINGS}\n{ROW}", "images/a.jpg": None}
    files |= {"data/test_labels.csv": f"{HEADINGS}\nb.jpg,100,50,,,,,", "images/b.jpg": None}
    expected = {"train": {"a.jpg": [BOX]}, "test": {"b.jpg": []}}
    assert packed_splits("csv", lay_out("d", files)) == expected
    assert packed("csv", "d/data/train_labels.csv") == expected["train"]
    lay_out("d", {"all.csv": f"split,{HEADINGS}\nTrain,{ROW}\ntest,b.jpg"})
    assert packed_splits("csv", "d/all.csv") == expected


def test_a_name_that_fits_two_pictures_is_refused():
    lay_out("d", {"set.csv": f"{HEADINGS}\n{ROW}", "x/a.jpg": None, "y/a.jpg": None})
    assert "may be d/x/a.jpg or d/y/a.jpg" in refusal("csv", "d")[0]
