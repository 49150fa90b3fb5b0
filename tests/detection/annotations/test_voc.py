import pytest

from tests.detection.annotations.making import lay_out, pack, packed, packed_splits, refusal, voc
from tfrecord_lite import detection

CAT = ("cat", 10, 5, 40, 25)


def test_the_devkits_lists_make_the_splits():
    files = {f"VOC2007/Annotations/{stem}.xml": voc(CAT) for stem in "abcd"}
    files |= {f"VOC2007/JPEGImages/{stem}.jpg": None for stem in "abcd"}
    lists = {"train": "a\r\n\r\nb\r\n", "val": "c", "trainval": "a\nb\nc", "cat_val": "c  1"}
    files |= {f"VOC2007/ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    assert packed_splits("voc", lay_out("devkit", files)) == {
        "train": {"a.jpg": [CAT], "b.jpg": [CAT]},
        "val": {"c.jpg": [CAT]},
        "unlisted": {"d.jpg": [CAT]},
    }
    assert list(packed("voc", "devkit/VOC2007/ImageSets/Main/cat_val.txt")) == ["c.jpg"]
    assert len(packed("voc", "devkit/VOC2007/ImageSets/Main/trainval.txt")) == 3
    assert packed("voc", "devkit/VOC2007/Annotations/d.xml") == {"d.jpg": [CAT]}


def test_files_beside_their_pictures_go_by_their_own_name_first():
    files = {
        "train/a.xml": voc(CAT, head="<filename>b.jpg</filename><size><width>0</width></size>"),
        "train/b.XML": voc(),
        "test/c.xml": voc(CAT, head="<filename>C:\\Users\\me\\photo.png</filename>"),
        "test/._c.xml": b"\0\5\x16\7",
        **dict.fromkeys(["train/a.JPG", "train/b.jpg", "test/photo.png"]),
    }
    assert packed_splits("voc", lay_out("d", files)) == {
        "test": {"photo.png": [CAT]},
        "train": {"a.JPG": [CAT], "b.jpg": []},
    }


def test_a_copied_annotation_whose_picture_is_gone_is_not_given_another():
    files = {"a.xml": voc(CAT), "b.xml": voc(head="<filename>a.jpg</filename>"), "a.jpg": None}
    assert [line.partition(": ")[2] for line in refusal("voc", lay_out("d", files))] == [
        "2 annotations lead to this one picture"
    ] * 2


def test_parts_decimals_and_flags():
    part = voc(("hand", 1, 1, 2, 2)).replace("object>", "part>")[12:-13]
    flags = "<difficult>1</difficult><truncated>true</truncated><pose>Left</pose>"
    text = "\n<?xml version='1.0'?>" + voc((" chat ", " 10.5\n", "5,25", 40, 25, part, flags), CAT)
    lay_out("d", {"a.xml": text, "a.jpg": None})
    assert packed("voc", "d") == {"a.jpg": [("chat", 10.5, 5.25, 40, 25), CAT]}
    extras = next(detection.read("out")).truth.extras
    assert {name: values.tolist() for name, values in extras.items()} == {
        "difficult": [1, 0],
        "truncated": [1, 0],
        "view": [b"Left", b"Unspecified"],
    }


def test_a_wrong_size_and_pictures_without_a_file_are_warned_of():
    size = "<size><width>640</width><height>480</height></size>"
    lay_out("d", {"a.xml": voc(CAT, head=size), "a.jpg": None, "b.jpg": None})
    with pytest.warns(UserWarning) as caught:
        report = pack("voc", "d")
    assert ["b.jpg: left out" in str(caught[0].message), report.records] == [True, 1]
    assert "another size" in str(caught[1].message)
    sample = next(detection.read("out"))
    assert (sample.width, sample.height) == (100, 50)


_LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'<!DOCTYPE a [<!ENTITY e0 "ha">{_LAUGHS}]><annotation>&e12;</annotation>', "entities"),
        (voc(("R&D", 1, 1, 5, 5)), "not valid XML"),
        ("", "not valid XML"),
        ("<annotations/>", "not VOC"),
        (voc(("cat", "", 1, 5, 5)), "object 1: <xmin> is missing"),
        (voc(("", 1, 1, 5, 5)), "no <name>"),
        ("<annotation><object><name>cat</name></object></annotation>", "0 <bndbox>"),
    ],
    ids=range(7),
)
def test_a_broken_file_is_named(text, cause):
    (line,) = refusal("voc", lay_out("d", {"a.xml": text, "a.jpg": None}))
    assert "a.xml" in line and cause in line
