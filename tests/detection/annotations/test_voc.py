import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.detection.annotations.support import (
    image,
    pack,
    packed,
    packed_splits,
    refusal,
    voc,
    warns,
    write_files,
)
from tfrecord_lite import detection

CAT = ("cat", 10, 5, 40, 25)


def test_the_devkits_lists_make_the_splits():
    files = {f"VOC2007/Annotations/{stem}.xml": voc(CAT) for stem in "abcd"}
    files |= {f"VOC2007/JPEGImages/{stem}.jpg": None for stem in "abcd"}
    lists = {"train": "a\r\n\r\nb\r\n", "val": "c", "trainval": "a\nb\nc", "cat_val": "c  1"}
    files |= {f"VOC2007/ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    assert packed_splits("voc", write_files("devkit", files)) == {
        "train": {"a.jpg": [CAT], "b.jpg": [CAT]},
        "val": {"c.jpg": [CAT]},
        "unlisted": {"d.jpg": [CAT]},
    }
    assert list(packed("voc", "devkit/VOC2007/ImageSets/Main/cat_val.txt")) == ["c.jpg"]
    assert len(packed("voc", "devkit/VOC2007/ImageSets/Main/trainval.txt")) == 3
    assert packed("voc", "devkit/VOC2007/Annotations/d.xml") == {"d.jpg": [CAT]}


def test_files_beside_their_images_go_by_their_own_name_first():
    files = {
        "train/a.xml": voc(CAT, head="<filename>b.jpg</filename><size><width>0</width></size>"),
        "train/b.XML": voc(),
        "test/c.xml": voc(CAT, head="<filename>C:\\Users\\me\\photo.png</filename>"),
        "test/._c.xml": b"\0\5\x16\7",
        **dict.fromkeys(["train/a.JPG", "train/b.jpg", "test/photo.png"]),
    }
    assert packed_splits("voc", write_files("d", files)) == {
        "test": {"photo.png": [CAT]},
        "train": {"a.JPG": [CAT], "b.jpg": []},
    }


def test_a_copied_annotation_whose_image_is_gone_is_not_given_another():
    files = {"a.xml": voc(CAT), "b.xml": voc(head="<filename>a.jpg</filename>"), "a.jpg": None}
    assert [line.partition(": ")[2] for line in refusal("voc", write_files("d", files))] == [
        "2 annotations lead to this one image"
    ] * 2


def test_parts_decimals_and_flags():
    part = voc(("hand", 1, 1, 2, 2)).replace("object>", "part>")[12:-13]
    flags = "<difficult>1</difficult><truncated>true</truncated><pose>Left</pose>"
    text = "\n<?xml version='1.0'?>" + voc((" chat ", " 10.5\n", "5,25", 40, 25, part, flags), CAT)
    write_files("d", {"a.xml": text, "a.jpg": None})
    with warns("'part': left out"):
        assert packed("voc", "d") == {"a.jpg": [("chat", 10.5, 5.25, 40, 25), CAT]}
    extras = next(detection.read("out")).truth.extras
    assert {name: values.tolist() for name, values in extras.items()} == {
        "difficult": [1, 0],
        "truncated": [1, 0],
        "view": [b"Left", b"Unspecified"],
    }


def test_images_without_a_file_are_warned_of():
    write_files("d", {"a.xml": voc(CAT), "a.jpg": None, "b.jpg": None})
    with warns("b.jpg: left out"):
        assert pack("voc", "d").records == 1


_LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'<!DOCTYPE a [<!ENTITY e0 "ha">{_LAUGHS}]><annotation>&e12;</annotation>', "entities"),
        ('<!DOCTYPE a [<!ENTITY e "x">]><annotation/>'.encode("utf-16"), "entities"),
        ("<annotation><item><bndbox/></item></annotation>", "no <object> directly inside"),
        (voc(("R&D", 1, 1, 5, 5)), "not valid XML"),
        ("", "not valid XML"),
        ("<annotations/>", "not VOC"),
        (voc(("cat", "", 1, 5, 5)), "object 1: <xmin> is missing"),
        (voc(("", 1, 1, 5, 5)), "no <name>"),
        ("<annotation><object><name>cat</name></object></annotation>", "0 <bndbox>"),
    ],
    ids=range(9),
)
def test_a_broken_file_is_named(text, cause):
    (line,) = refusal("voc", write_files("d", {"a.xml": text, "a.jpg": None}))
    assert "a.xml" in line and cause in line


def _devkit(lists):
    files = {f"Annotations/{stem}.xml": voc(CAT) for stem in "ab"}
    files |= {f"JPEGImages/{stem}.jpg": None for stem in "abc"}
    return write_files("d", files | {f"ImageSets/Main/{n}.txt": text for n, text in lists.items()})


def test_a_test_list_without_annotations_is_left_out_and_lists_may_have_comments():
    _devkit({"train": "# easy ones\na  # checked", "val": "JPEGImages/b.jpg 1", "test": "c\nd"})
    with warns("line 1 and 1 more: left out", "no annotation names the image"):
        assert packed_splits("voc", "d") == {
            "train": {"a.jpg": [CAT]},
            "val": {"b.jpg": [CAT]},
        }


def test_a_missing_annotation_never_makes_an_image_background():
    _devkit({"train": "a", "test": "b\nc"})
    with warns("test image has no annotation file", "no annotation names the image"):
        assert packed_splits("voc", "d")["test"] == {"b.jpg": [CAT]}
    assert "no annotation file for 'c'" in refusal("voc", _devkit({"train": "a\nc"}))[0]


def test_namespaces_a_doctype_and_attributes():
    pairs = {"rotation": "0.0", "colour": "red"}.items()
    items = "".join(f"<attribute><name>{n}</name><value>{v}</value></attribute>" for n, v in pairs)
    text = voc((*CAT, f"<occluded>0</occluded><attributes>{items}</attributes>"))
    text = "<!DOCTYPE annotation>" + text.replace("<annotation>", '<annotation xmlns="urn:x">')
    with warns("'attributes.colour': left out"):
        assert packed("voc", write_files("d", {"a.xml": text, "a.jpg": None})) == {"a.jpg": [CAT]}


MASK_KEY = "image/segmentation/class/encoded"
NUMBERS = np.repeat(np.array([[0, 1, 2, 255]], np.uint8), 25, axis=1).repeat(50, axis=0)
VOC_COLOURS = {0: (0, 0, 0), 1: (128, 0, 0), 2: (0, 128, 0), 255: (224, 224, 192)}
LABEL_MAP = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ndog:9,9,9::\ncat:7,0,250::\n"


def _png(pixels, palette=None):
    png, data = Image.fromarray(pixels), io.BytesIO()
    if palette:
        png.putpalette(palette)
    png.save(data, "png")
    return data.getvalue()


def _coloured(colours):
    table = np.zeros((256, 3), np.uint8)
    table[list(colours)] = list(colours.values())
    return _png(table[NUMBERS])


def _mask_of(record):
    return np.array(Image.open(io.BytesIO(record.features[MASK_KEY][0])))


@pytest.mark.parametrize(
    "mask",
    [_png(NUMBERS), _png(NUMBERS, bytes(range(256)) * 3), _coloured(VOC_COLOURS)],
    ids=["grey", "palette", "colour"],
)
def test_class_masks_make_the_round_trip(mask):
    files = {"SegmentationClass/a.png": mask, "JPEGImages/a.jpg": None}
    report = pack("voc", write_files("d", files | {"ImageSets/Segmentation/val.txt": "a"}))
    (record,) = detection.read(report.paths)
    assert Image.open(io.BytesIO(record.features[MASK_KEY][0])).mode == "L"
    assert np.array_equal(_mask_of(record), NUMBERS)

    detection.unpack("voc", report.paths, "back")
    assert Path("back/ImageSets/Segmentation/default.txt").read_text() == "a\n"
    expected = Image.open(io.BytesIO(_coloured(VOC_COLOURS)))
    with Image.open("back/SegmentationClass/a.png") as exported:
        assert np.array_equal(exported, NUMBERS)
        assert np.array_equal(exported.convert("RGB"), expected)
    assert np.array_equal(_mask_of(next(detection.read(pack("voc", "back").paths))), NUMBERS)


def test_class_masks_hold_the_ids_of_the_label_map():
    mask = _coloured(VOC_COLOURS | {1: (9, 9, 9), 2: (7, 0, 250)})
    files = {"SegmentationClass/a.png": mask, "JPEGImages/a.jpg": None, "labelmap.txt": LABEL_MAP}

    def classes(**options):
        report = pack("voc", "d", **options)
        names = detection.LabelMap.load(report.label_map)
        row = _mask_of(next(detection.read(report.paths)))[0, ::25].tolist()
        return [names.get(value, value) for value in row], names.id_of("dog")

    write_files("d", files)
    assert classes() == ([0, "dog", "cat", 255], 1)
    write_files("d", {"Annotations/a.xml": voc(CAT)})
    assert classes(keep_ids=False) == ([0, "dog", "cat", 255], 2)
    assert classes() == ([0, "dog", "cat", 255], 1)
    assert MASK_KEY not in next(detection.read(pack("voc", "d", masks=False).paths)).features


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (_png(NUMBERS[:10]), "the class mask is 100x10, but the image is 100x50"),
        (_coloured({1: (1, 2, 3)}), "the colour (1, 2, 3)"),
        (_png(NUMBERS // 2), "the value 127"),
        (image(), "not a PNG"),
    ],
    ids=range(4),
)
def test_an_unusable_class_mask_is_a_problem(mask, cause):
    files = {"SegmentationClass/a.png": mask, "JPEGImages/a.jpg": None, "labelmap.txt": LABEL_MAP}
    assert cause in refusal("voc", write_files("d", files))[0]
    assert cause in refusal("voc", write_files("d", {"Annotations/a.xml": voc(CAT)}))[0]
    assert packed("voc", "d", masks=False) == {"a.jpg": [CAT]}


def test_deeplabs_records_make_the_round_trip(corpus):
    source = corpus / "tfmodels-deeplab-voc"
    detection.unpack("voc", source, "back")
    pairs = zip(detection.read(source), detection.read(pack("voc", "back").paths), strict=True)
    assert [np.array_equal(_mask_of(old), _mask_of(new)) for old, new in pairs] == [True] * 3
