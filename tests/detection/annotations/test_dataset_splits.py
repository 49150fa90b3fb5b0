"""`pack` keeps splits apart, and gives them the same ids."""

from pathlib import Path

import pytest

from tests.detection.annotations.support import (
    HEADINGS,
    coco,
    image,
    pack,
    packed_splits,
    refusal,
    voc,
    write_files,
)
from tfrecord_lite import detection
from tfrecord_lite.detection import LabelMap

CAT, DOG = ("cat", 10, 5, 40, 25), ("dog", 1, 2, 30, 40)


def _devkit(stems="abc", **lists):
    files = {f"Annotations/{stem}.xml": voc(DOG if stem == "c" else CAT) for stem in stems}
    files |= {f"JPEGImages/{stem}.jpg": None for stem in stems}
    return write_files("d", files | {f"ImageSets/Main/{n}.txt": text for n, text in lists.items()})


def _stems(format="voc", input="d", **options):
    splits = packed_splits(format, input, **options).items()
    return {split: "".join(sorted(Path(name).stem for name in names)) for split, names in splits}


def test_lists_for_single_classes_give_the_splits():
    _devkit(cat_train="a.jpg 1", big_dog_train="a.jpg -1\nc.jpg 1", cat_val="b.jpg 1")
    assert _stems() == {"train": "ac", "val": "b"}


@pytest.mark.parametrize(
    "files",
    [
        {"train.txt": "a\nb", "val.txt": "c"},
        {"meta/splits.json": "{}"},
        {"lists/test_files.csv": "path,weight\nC:\\data\\C.JPG,1"},
        {"train_val.json": {"train": ["a", "b"], "val": ["c"]}},
        {"train_set/x.xml": voc(), "train_set/x.jpg": None}
        | {"val_set/y.xml": voc(), "val_set/y.jpg": None},
    ],
)
@pytest.mark.parametrize("splits", [None, "train=.5,val=.5"])
def test_splits_that_cannot_be_followed_are_refused(files, splits):
    write_files(_devkit(), files)
    with pytest.raises(ValueError, match=r"seems to define splits.*keep_splits=False"):
        pack("voc", "d", splits=splits)
    assert not Path("out").exists()
    assert pack("voc", "d", splits=splits, keep_splits=False).records >= 3


def test_files_that_divide_nothing_are_no_splits():
    write_files(_devkit(), {"train_log.txt": "loss 0.25", "train.txt": "a.jpg\nb.jpg\nc.jpg"})
    assert _stems() == {None: "abc"}


def test_folders_of_splits_do_not_become_classes():
    write_files("d", dict.fromkeys(["training_set/cat/1.jpg", "test_set/cat/2.jpg"]))
    with pytest.raises(ValueError, match="one split's folder at a time"):
        pack("folders", "d")
    assert LabelMap.load(pack("folders", "d/test_set").label_map) == {1: "cat"}


def test_dividing_mixes_splits_only_on_request(cli):
    _devkit("abcd", train="a\nb", test="c\nd")
    command = ("pack", "voc", "d", "-o", "new/", "--split", "train=.5,val=.5")
    assert "--no-keep-splits" in cli(*command, status=2).stderr
    assert "train  2 records" in cli(*command, "--no-keep-splits").stdout
    divided = _stems(input="d/ImageSets/Main/train.txt", splits="train=.5,val=.5")
    assert sorted(divided.values()) == ["a", "b"]


@pytest.mark.parametrize("is_copy", [False, True])
def test_an_image_is_never_in_two_splits(is_copy):
    _devkit(train="a\nb", val="c" if is_copy else "b\nc")
    if is_copy:
        write_files("d", {"JPEGImages/b.jpg": image("JPEGImages/c.jpg")})
    (line,) = refusal("voc", "d")
    assert "b.xml" in line and "'train' is also in 'val'" in line
    assert _stems(skip_invalid=True) == {"train": "a", "val": "c" if is_copy else "bc"}
    assert _stems(keep_splits=False) == {None: "abc"}


@pytest.mark.parametrize("skip_invalid", [False, True])
def test_identical_images_are_divided_together(skip_invalid):
    write_files("d", {f"cat/{n}.jpg": image(n % 8) for n in range(24)})
    report = detection.pack("folders", "d", "o/", splits="a=.75,b=.25", skip_invalid=skip_invalid)
    a, b = ([each.encoded for each in detection.read(out.paths)] for out in report.outputs)
    assert (len(a), len(b), set(a) & set(b)) == (18, 6, set())


@pytest.mark.parametrize(
    ("format", "input"),
    [("folders", "f/{}"), ("csv", "c/{}_labels.csv"), ("voc", "d/ImageSets/Main/{}.txt")],
)
def test_splits_that_are_packed_apart_agree_on_ids(format, input):
    _devkit(train="a\nb", val="c")
    write_files("f", dict.fromkeys(["train/cat/a.jpg", "val/dog/c.jpg"]))
    for split, name in (("train", "cat"), ("val", "dog")):
        text = f"{HEADINGS}\n{name}.jpg,100,50,{name},1,2,30,40"
        write_files("c", {f"{split}_labels.csv": text, f"{name}.jpg": None})
    for split, folder in (("val", "one"), ("train", "two")):
        report = detection.pack(format, input.format(split), f"{folder}/a.record")
        assert LabelMap.load(report.label_map) == {1: "cat", 2: "dog"}


@pytest.mark.parametrize("output", ["o/{}.record", "o/{}/a.record", "o_{}/a.record"])
def test_splits_whose_own_ids_differ_are_refused(output):
    for folder, names in (("one", ("dog", "cat")), ("two", ("cat", "dog"))):
        document = coco({f"{folder}.jpg": [("cat", [1, 2, 3, 4])]}, names)
        write_files(folder, {"a.json": document, f"{folder}.jpg": None})
    first = detection.pack("coco", "one", output.format("train"))
    with pytest.raises(ValueError, match="Splits must agree"):
        detection.pack("coco", "two", output.format("val"))
    with pytest.raises(ValueError, match="Splits must agree"):
        detection.pack("coco", "two", output.format("val"), label_map={1: "cat"})
    for cure in ({"keep_ids": False}, {"label_map": first.label_map}):
        report = detection.pack("coco", "two", output.format("val"), overwrite=True, **cure)
        assert next(detection.read(report.paths)).truth.labels.tolist() == [2]
