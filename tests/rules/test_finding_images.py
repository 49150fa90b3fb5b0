"""A name leads to the same image file, whether a record or an annotation gives it."""

from pathlib import Path

import pytest

from tests.detection.annotations.support import coco, image, write_files
from tfrecord_lite import detection, viz

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FILES = [
    *("a.jpg", "7.PNG", "a b.jpg", "caf\u00e9.jpg", "x/deep.jpg", "x/twin.jpg", "y/twin.jpg"),
    *("z/x/pair.jpg", "z/y/pair.jpg", ".ipynb_checkpoints/deep.jpg", "__MACOSX/deep.jpg"),
    "../outside.jpg",
]
CASES = [
    ("a.jpg", "a.jpg"),
    ("A.JPG", "a.jpg"),
    ("a", "a.jpg"),
    ("7", "7.PNG"),
    ("cafe\u0301.jpg", "caf\u00e9.jpg"),
    ("C:\\data\\a.jpg", "a.jpg"),
    ("/old/y/twin.jpg", "y/twin.jpg"),
    ("deep.jpg", "x/deep.jpg"),
    ("y/pair.jpg", "z/y/pair.jpg"),
    ("y%2Ftwin.jpg", "y/twin.jpg"),
    ("https://host/x/deep.jpg?size=2", "x/deep.jpg"),
    ("/data/local-files/?d=y/twin.jpg", "y/twin.jpg"),
    ("s3://bucket/a+b.jpg", "a b.jpg"),
    ("a+b.jpg", None),
    ("twin.jpg", None),
    ("gone.jpg", None),
    ("../outside.jpg", None),
]


def _record(name):
    sample = detection.Sample(None, filename=name, width=100, height=50)
    detection.write("a.record", [sample])
    return "a.record"


def _read(name):
    return next(detection.read(_record(name), images="images")).encoded


def _dataset(name):
    return detection.Dataset(_record(name), images="images")[0].encoded


def _unpack(format, name):
    try:
        detection.unpack(format, _record(name), "out", images="images")
    except detection.AnnotationError as error:
        assert "no image was found" in str(error)
        return None
    files = [path for path in Path("out").rglob("*") if path.suffix.lower() in (".jpg", ".png")]
    return files[0].read_bytes() if files else None


def _pack(format, name):
    files = {
        "coco": {"a.json": coco({name: [("cat", [1, 2, 30, 40])]})},
        "csv": {"a.csv": f"filename,class,xmin,ymin,xmax,ymax\n{name},cat,1,2,30,40"},
    }[format]
    input = write_files("d", files) / next(iter(files))
    try:
        detection.pack(format, input, "out.record", images="images")
    except detection.AnnotationError as error:
        assert "is missing from" in str(error) or " may be " in str(error)
        return None
    return next(detection.read("out.record")).encoded


ENTRANCES = {
    "read": _read,
    "Dataset": _dataset,
    "unpack images": lambda name: _unpack("images", name),
    "unpack coco": lambda name: _unpack("coco", name),
    "pack coco": lambda name: _pack("coco", name),
    "pack csv": lambda name: _pack("csv", name),
}


@pytest.fixture(autouse=True)
def _images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files("images", dict.fromkeys(FILES))


@pytest.mark.parametrize("entrance", ENTRANCES)
@pytest.mark.parametrize(("name", "expected"), CASES)
def test_a_name_leads_to_one_image_or_none(entrance, name, expected):
    assert ENTRANCES[entrance](name) == (expected and image(expected))


@pytest.mark.parametrize(("name", "expected"), CASES)
def test_view_shows_the_same_image(name, expected):
    def sheet(record, output, **options):
        viz.view(record, output, **options)
        return Path(output).read_bytes()

    found = sheet(_record(name), "found.png", images="images")
    sample = detection.Sample(expected and image(expected), filename=name, width=100, height=50)
    detection.write("a.record", [sample])
    assert found == sheet("a.record", "stored.png")


@pytest.mark.parametrize("name", [".hidden.jpg", "frame_001", "x/scan.dat"])
def test_a_record_may_name_any_file_exactly(name):
    write_files("images", {name: None})
    assert _read(f"/old/{name}") == image(name)
