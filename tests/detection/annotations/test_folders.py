from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tfrecord_lite as tfr
from tests.detection.annotations.support import (
    image,
    pack,
    refusal,
    warns,
    write_files,
)
from tfrecord_lite import detection

SCHEMA = {"image/filename": str, "image/class/text": str, "image/class/label": int}


def _rows(paths):
    return [tuple(row[key] for key in SCHEMA) for row in tfr.read(paths, SCHEMA)]


def test_each_folder_is_a_class_even_one_called_train():
    files = dict.fromkeys(["train/1.JPG", "bus/1.jpg", "bus/more/2.png", ".cache/3.jpg"])
    report = pack("folders", write_files("d", files | {"bus/Thumbs.db": b"", "README": ""}))
    assert sorted(_rows(report.paths)) == [
        ("bus/1.jpg", "bus", 1),
        ("bus/more/2.png", "bus", 1),
        ("train/1.JPG", "train", 2),
    ]


def _two_classes(folder):
    names = [f"{name}/{number:02}.png" for name in ("cat", "dog") for number in range(30)]
    for shade, name in enumerate(names):
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, len(folder)), shade).save(Path(folder, name))
    return names


@pytest.mark.parametrize(
    ("folders", "options"),
    [(["d"], {}), (["d"], {"splits": "a=.5,b=.5"}), (["d/train", "d/val"], {})],
)
def test_classes_are_written_mixed_in_an_order_that_the_seed_decides(folders, options):
    for folder in folders:
        _two_classes(folder)
    runs = [
        detection.pack("folders", "d", f"{run}/out", seed=seed, **options).outputs
        for run, seed in enumerate([0, 0, 1])
    ]
    for first, again, other in zip(*runs, strict=True):
        assert _rows(first.paths) == _rows(again.paths) != _rows(other.paths)
        assert np.count_nonzero(np.diff([label for *_, label in _rows(first.paths)])) > 7


def test_skipped_images_are_listed_in_order_and_take_no_place_in_the_splits():
    names = _two_classes("d")
    broken, valid = names[::7], [name for name in names if name not in names[::7]]
    for name in broken:
        Path("d", name).write_bytes(b"no image")
    report = detection.pack("folders", "d", "out/", splits="a=.7,b=.3", seed=3, skip_invalid=True)
    assert [problem.file for problem in report.problems] == [str(Path("d", n)) for n in broken]
    listed = tfr.Dataset(tfr.write("names", ({"name": name} for name in valid)), {"name": str})
    for output, part in zip(report.outputs, listed.split([0.7, 0.3], seed=3), strict=True):
        assert sorted(name for name, *_ in _rows(output.paths)) == [row["name"] for row in part]


def test_appending_keeps_the_earlier_records_in_place():
    names = _two_classes("d")
    before = _rows(detection.pack("folders", "d", "out").paths)
    after = _rows(detection.pack("folders", "d", "out", append=True, seed=1).paths)
    assert after[:60] == before
    assert sorted(name for name, *_ in after[60:]) == names


def test_splits_share_their_ids():
    write_files("d", dict.fromkeys(["train/cat/1.jpg", "train/dog/1.jpg", "val/dog/2.jpg"]))
    train, val = pack("folders", "d").outputs
    assert (train.records, _rows(val.paths)) == (2, [("2.jpg", "dog", 2)])


def test_what_belongs_to_no_class_is_reported():
    write_files("d", {"cat/1.jpg": None, "cat/notes.txt": "", "loose.jpg": None})
    assert refusal("folders", "d") == ["d/loose.jpg: it is not in a class's folder"]
    with pytest.warns(UserWarning, match=r"notes\.txt: left out"):
        assert pack("folders", "d", skip_invalid=True).skipped == 1


def test_classes_that_are_no_folder_names_make_the_round_trip():
    names = ["../up", "a/b", "a_b", "NUL", "Cat", "cat", "label_map.pbtxt", "."]
    records = [
        {"image/encoded": image(name), "image/filename": "1.jpg", "image/class/text": name}
        | {"image/class/label": 2 * label}
        for label, name in enumerate(names, 1)
    ]
    tfr.write("in.record", records)
    with warns("no folder can have this name"):
        detection.unpack("folders", "in.record", "back")
    assert len({path.parent.name.lower() for path in Path().glob("back/*/1.jpg")}) == len(names)
    with pytest.warns(UserWarning, match="spelt alike"):
        rows = _rows(pack("folders", "back").paths)
    assert sorted(row[1:] for row in rows) == sorted(row[1:] for row in _rows("in.record"))


def test_the_class_may_be_under_any_key():
    tfr.write("in.record", [{"image": image("a.png"), "kind": 2}])
    with pytest.raises(detection.AnnotationError, match=r"label_key=.*'image', 'kind'"):
        detection.unpack("folders", "in.record", "back")
    detection.unpack("folders", "in.record", "back", label_key="kind", label_map={2: "dog"})
    assert Path("back/dog/000000.png").read_bytes() == image("a.png")


def _files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.*"))


def test_the_image_may_be_under_any_key():
    record = {"image_bytes": image(), "thumbnail": image("t.png"), "label": "cat"}
    tfr.write("in.record", [record | {"filename": "x.jpg"}])
    with warns("'thumbnail': left out"):
        detection.unpack("folders", "in.record", "back")
    assert Path("back/cat/x.jpg").read_bytes() == image()
    detection.unpack("folders", "in.record", "small", image_key="thumbnail")
    assert Path("small/cat/x.png").read_bytes() == image("t.png")


def test_images_are_written_untouched_whatever_their_number_in_a_record():
    frames = [image(f"{number}.png") for number in range(2)]
    records = [{"photo": image(), "mask": frames[0], "filename": "../a.jpg"}]
    tfr.write("in.record", [*records, {"video": tfr.FeatureList([[each] for each in frames])}])
    assert detection.unpack("images", "in.record", "back").label_map is None
    assert {name: Path("back", name).read_bytes() for name in _files("back")} == {
        "a.jpg": image(),
        "a-mask.png": frames[0],
        "000001-0000.png": frames[0],
        "000001-0001.png": frames[1],
    }


@pytest.mark.parametrize(
    ("dtype", "shape"), [("uint8", (9, 12, 3)), ("uint16", (9, 12, 3)), ("float32", (9, 12))]
)
def test_raw_pixels_become_exact_pngs(dtype, shape):
    # From 32,768 on, the bytes could as well be negative numbers, and are refused.
    limit = 32768 if dtype == "uint16" else 256
    pixels = np.random.default_rng(0).integers(0, limit, shape).astype(dtype)
    tfr.write("in.record", [{"image_raw": pixels.tobytes(), "height": 9, "width": 12}])
    detection.unpack("images", "in.record", "back")
    tfr.write("again.record", [{"png": Path("back/000000.png").read_bytes()}])
    assert np.array_equal(next(tfr.read("again.record", {"png": tfr.Image(None)}))["png"], pixels)


def test_values_that_no_png_holds_are_not_rounded():
    pixels = np.random.default_rng(0).random((9, 12, 1), np.float32)
    tfr.write("in.record", [{"image": pixels.ravel()}])
    with warns("written as .npy"):
        detection.unpack("images", "in.record", "back", shape=(9, 12))
    assert np.array_equal(np.load("back/000000.npy"), pixels)


def test_raw_pixels_that_may_be_signed_are_refused(cli):
    scan = np.arange(-32, 32, dtype="<i2").reshape(8, 8)
    tfr.write("in.record", [{"image": scan.tobytes(), "height": 8, "width": 8}])
    command = ("unpack", "images", "in.record", "-o", "a")
    assert "int16 or uint16" in cli(*command, status=1).stderr
    tfr.write("in.record", [{"image": scan}], {"image": tfr.Tensor()})
    cli(*command)
    assert np.array_equal(np.load("a/000000.npy")[..., 0], scan)


def test_a_guessed_shape_is_refused_and_the_flags_give_it(cli):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 32), np.uint8)
    tfr.write("in.record", [{"image": pixels.tobytes()}])
    command = ("unpack", "images", "in.record", "-o")
    assert "--shape as 16x16x1, if that guess" in cli(*command, "a", status=1).stderr
    cli(*command, "b", "--image-key", "image", "--shape", "8x32")
    assert np.array_equal(Image.open("b/000000.png"), pixels)


def test_a_record_without_an_image_is_a_problem_unless_a_folder_has_it():
    tfr.write("in.record", [{"image/filename": "a.jpg", "label": "cat"}])
    with pytest.raises(detection.AnnotationError, match="no image was found"):
        detection.unpack("folders", "in.record", "back")
    detection.unpack("folders", "in.record", "back", images=write_files("photos", {"a.jpg": None}))
    assert Path("back/cat/a.jpg").read_bytes() == image("a.jpg")


def test_bytes_that_were_divided_by_255_are_restored():
    pixels = np.arange(256, dtype=np.uint8).reshape(8, 32)
    tfr.write("in.record", [{"image": pixels.ravel() / np.float32(255)}])
    with warns("multiples of 1/255"):
        detection.unpack("images", "in.record", "back", shape="8x32")
    assert np.array_equal(Image.open("back/000000.png"), pixels)
