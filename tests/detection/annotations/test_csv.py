import re

import pytest

from tests.detection.annotations.support import (
    HEADINGS,
    image,
    packed,
    packed_splits,
    refusal,
    warns,
    write_files,
)

ROW = "a.jpg,100,50,café,10.5,5,40,25"
BOX = ("café", 10.5, 5, 40, 25)


def _dataset(text, width=100):
    return write_files("d", {"set.csv": text, "images/a.jpg": image(size=(width, 50))}) / "set.csv"


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{HEADINGS}\r\n\r\n{ROW}\r\n,,,,,,,\r\n",
        f"{HEADINGS}\r{ROW}\r{HEADINGS}\r",
        f"sep=;\n{HEADINGS.replace(',', ';')}\na.jpg;100;50;café;10,5;5;40;25",
        f"My labels,,\n\n{HEADINGS}\n{ROW}".replace(",", "\t"),
        f"{HEADINGS},,\n{ROW},,".replace(",", " , "),
        ',Y Max,X_Max,YMIN,xmin,Label,File Name\n0,25,40,5,"10,5",café,A.JPG',
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncafé,10.5,5,29.5,20,a.jpg",
        "image_id,left,top,width,height,label\na,10.5,5,29.5,20,café",
        "file,class,x_center,y_center,w,h,width,height\na.jpg,café,25.25,15,29.5,20,100,50",
        "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax\na,café,1,0.105,0.4,0.1,0.5",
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
        (f"{HEADINGS}\n{ROW}\na.jpg,,,cat,.1,.2,.5,.9", "not run from 0 to 1"),
        (f'{HEADINGS},note\n{ROW},"big\n{ROW},', "line 2: the row is not valid CSV"),
        ("filename,class,a,b,c,d\n", "no column headed xmin, ymin, xmax, ymax"),
        ("age,weight,height,income\n1,2,3,4\n", "use `pack table`"),
        ("a.jpg,2,3,22,33,cat\n", "columns='filename,xmin,ymin,xmax,ymax,class'"),
        (ROW, "columns='filename,width,height,class,xmin,ymin,xmax,ymax'"),
        ('image_id,bbox,label\na,"[1,2,30,40]",cat', "a box is in one cell"),
        ("", "the file is empty"),
        (f"{HEADINGS},Class\n", "two columns are headed 'class'"),
        (f"{HEADINGS}\n{ROW}".encode("cp1252"), "line 2: this is not UTF-8"),
        (HEADINGS, "no images"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(text, cause):
    (line,) = refusal("csv", _dataset(text))
    assert cause in line


def test_splits_come_from_file_names_or_a_column():
    files = {"data/train_labels.csv": f"{HEADINGS}\n{ROW}", "images/a.jpg": None}
    files |= {"data/test_labels.csv": f"{HEADINGS}\nb.jpg,100,50,,,,,", "images/b.jpg": None}
    expected = {"train": {"a.jpg": [BOX]}, "test": {"b.jpg": []}}
    assert packed_splits("csv", write_files("d", files)) == expected
    assert packed("csv", "d/data/train_labels.csv") == expected["train"]
    write_files("d", {"all.csv": f"split,{HEADINGS}\nTrain,{ROW}\ntest,b.jpg"})
    assert packed_splits("csv", "d/all.csv") == expected


def test_a_name_that_fits_two_images_is_refused():
    write_files("d", {"set.csv": f"{HEADINGS}\n{ROW}", "x/a.jpg": None, "y/a.jpg": None})
    assert "may be d/x/a.jpg or d/y/a.jpg" in refusal("csv", "d")[0]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("a.jpg,10.5,5,40,25,café", "filename,xmin,ymin,xmax,ymax,class"),
        ("sep=;\ncafé;10,5;5;29,5;20;a.jpg", "class, x, y, width, height, filename"),
        ("n,Bild,a,b,c,d,Art\n7,a,25.25,15,29.5,20,café", "_,filename,cx,cy,w,h,class"),
        ("a.jpg\t.105\t.1\t.4\t.5\tcafé", ["filename", "x1", "y1", "x2", "y2", "label"]),
    ],
)
def test_columns_name_any_layout(text, columns):
    with warns(*(["line 1: taken as headings"] if "Bild" in text else [])):
        assert packed("csv", _dataset(text), columns=columns) == {"a.jpg": [BOX]}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ("filename,xmin,ymin,xmax,ymx,class", "'ymx', which is unknown"),
        ("filename,xmin,xmin,xmax,ymax,class", "'xmin', which is unknown or repeated"),
        ("filename,class", "needs filename and a box"),
    ],
)
def test_wrong_columns_are_refused(columns, cause):
    with pytest.raises(ValueError, match=cause):
        packed("csv", _dataset(ROW), columns=columns)


@pytest.mark.parametrize("label", ["label", "note"])
def test_x_and_y_are_refused_with_the_columns_for_corner_and_centre(label):
    file = _dataset(f"file,{label},X,Y,width,height\na.jpg,cat,20,20,10,10")
    corner, centre = re.findall("columns='(.*?)'", refusal("csv", file)[0].replace(",_", ",class"))
    assert packed("csv", file, columns=corner) == {"a.jpg": [("cat", 20, 20, 30, 30)]}
    assert packed("csv", file, columns=centre) == {"a.jpg": [("cat", 15, 15, 25, 25)]}


def test_a_row_without_a_filename_makes_the_image_above_invalid():
    write_files("d", {"images/b.jpg": None})
    file = _dataset(f"{HEADINGS}\n{ROW}\n,,,dog,1,1,9,9\nb.jpg,,,cat,1,1,9,9")
    assert list(packed("csv", file, skip_invalid=True)) == ["b.jpg"]


def test_the_command_line_shows_the_flag_that_reads_the_file(cli):
    command = ("pack", "csv", _dataset("a.jpg,10.5,5,40,25,café"), "-o", "out/x.record")
    flag = ("--columns", "filename,xmin,ymin,xmax,ymax,class")
    assert " ".join(flag) in cli(*command, status=1).stderr
    assert "1 record" in cli(*command, *flag).stdout


def test_the_advice_for_a_file_without_classes_reads_it():
    file = _dataset("image,note,x1,y1,x2,y2\na.jpg,big,10,5,40,25")
    columns = "filename,_,xmin,ymin,xmax,ymax"
    assert f"columns={columns!r}" in refusal("csv", file)[0]
    with warns("all boxes get the class 'object'"):
        assert packed("csv", file, columns=columns) == {"a.jpg": [("object", 10, 5, 40, 25)]}


def test_one_filename_with_two_sizes_is_refused():
    file = _dataset(f"{HEADINGS}\n{ROW}\na.jpg,200,100,cat,1,1,9,9")
    assert "line 3: an earlier row gives this filename another size" in refusal("csv", file)[0]
