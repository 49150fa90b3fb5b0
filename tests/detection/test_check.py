import base64
import io
import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tfrecord_lite as tfr
from tests.detection.records import (
    BOXES,
    LABEL,
    LABELS,
    MASK,
    OBJECT,
    TEXT,
    classes,
    corners,
    encoded,
    image_bytes,
    predictions,
    record,
    stored,
    tfds_record,
)
from tfrecord_lite import detection
from tfrecord_lite.detection.checks.findings import CODES

CLASS_MASK = "image/segmentation/class/encoded"
FULL_MASK = encoded(np.ones((48, 96), np.uint8))


def second_box(*box):
    return corners([BOXES[0], box])


def with_image(format="jpeg", **options):
    return {"image/encoded": image_bytes(3, format, **options), "image/format": format}


def rotated(format, orientation=6):
    exif = Image.Exif()
    exif[0x010F], exif[0x0112] = "maker", orientation
    return with_image(format, exif=exif.tobytes())


def keypoints(x, visibility=None):
    lists = {"x": np.float32(x), "y": [0.5] * len(x), "visibility": visibility or [2] * len(x)}
    return {f"{OBJECT}keypoint/{name}": values for name, values in lists.items()}


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def not_an_image(data, words):
    return "image-undecodable", "error", None, {"image/encoded": data}, words


def summary(findings):
    return [(each.code, each.severity, each.index, each.box) for each in findings]


@pytest.fixture
def check(tmp_path):
    def check(records, label_map=LABELS, **options):
        path = stored(tmp_path / "a.record", records)
        return detection.check(path, label_map=label_map, **options)

    return check


# Record 3 holds a cat and a dog.
PLANTED = [
    ("unreadable-record", "error", None, {"image/source_id": 3}, "must hold bytes"),
    ("unreadable-record", "error", None, {OBJECT + "area": [1, 2]}, "must hold float"),
    ("label-unknown", "error", 1, {LABEL: [1, 9]}, "no id 9. Its text, 'dog', has id 2"),
    ("label-unknown", "warning", None, predictions(labels=[1, 9]), "predicted label 9"),
    ("text-unknown", "error", 1, {TEXT: ["cat", "Dog "]}, "Did you mean 'dog'"),
    ("text-unknown", "error", 1, {TEXT: ["cat", "ox"], LABEL: ...}, "'ox'"),
    ("label-text-mismatch", "error", 1, {LABEL: [1, 3]}, "3, is 'owl'. Its text, 'dog', has id 2"),
    ("label-zero", "error", 1, {LABEL: [1, 0], TEXT: ...}, "no class"),
    ("box-inverted", "error", 1, second_box(0.1, 0.9, 0.5, 0.2), "ymin above its ymax"),
    ("box-empty", "error", 1, second_box(0.5, 0.1, 0.5, 0.9), "no width"),
    ("box-not-finite", "error", 1, second_box(0, 0, np.inf, np.nan), "nan"),
    ("box-in-pixels", "error", 1, second_box(10, 5, 60, 40), "x 10 to 60, y 5 to 40"),
    ("box-out-of-range", "error", 1, second_box(0.5, 0.1, 1.4, 0.4), "far"),
    ("box-out-of-range", "warning", 1, second_box(-0.02, 0.1, 0.5, 0.9), "a little"),
    ("box-tiny", "warning", 1, second_box(0.5, 0.5, 0.5 + 1 / 96, 0.75), "1 by 12 pixels"),
    ("box-duplicate", "warning", 1, second_box(*BOXES[0]) | classes(1, 1), "repeats box 0"),
    ("box-duplicate", "note", 1, second_box(*BOXES[0]), "another class"),
    ("list-lengths", "error", None, {OBJECT + "bbox/xmax": [0.5]}, "1 xmax"),
    ("list-lengths", "error", None, {LABEL: [1], TEXT: ...}, "1 value for 2 boxes"),
    ("list-lengths", "error", None, {LABEL: ..., TEXT: ...}, "no classes"),
    ("image-missing", "error", None, {"image/encoded": b""}, "is empty"),
    (
        "image-missing",
        "error",
        None,
        {"image/encoded": ..., "image": image_bytes(3)},
        "key 'image'",
    ),
    ("image-undecodable", "error", None, {"image/encoded": b"3.jpg"}, "a path or URL"),
    ("image-undecodable", "error", None, {"image/encoded": image_bytes(3)[:-500]}, "truncated"),
    ("image-undecodable", "error", None, with_image("tiff"), "TIFF"),
    ("image-undecodable", "error", None, with_image("ppm"), "PPM"),
    not_an_image(base64.b64encode(image_bytes(3)), "base64"),
    not_an_image(b"data:image/png;base64," + base64.encodebytes(FULL_MASK), "base64"),
    not_an_image(str(image_bytes(3)), "str() makes"),
    not_an_image(bytes(96 * 48 * 3), "raw pixels: 3 bytes for each of 96x48"),
    not_an_image(npy(np.zeros((48, 96, 3), np.uint8)), ".npy"),
    not_an_image(b"\0\0\0\x18ftypheic" + bytes(99), "HEIC"),
    not_an_image(b"<!DOCTYPE html><html>Not found</html>", "HTML"),
    not_an_image(b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    not_an_image(tfr.encode(record(0)), "a serialized Example"),
    ("image-unsupported", "error", None, with_image("gif"), "GIF"),
    ("image-unsupported", "error", None, with_image("webp"), "WEBP"),
    ("mask-mismatch", "error", None, {CLASS_MASK: image_bytes(0, "bmp")}, "not a PNG"),
    ("mask-mismatch", "error", None, {CLASS_MASK: FULL_MASK[:-12]}, "truncated"),
    ("image-unsupported", "error", None, with_image("bmp", mode="1"), "1-bit BMP"),
    ("image-unsupported", "error", None, with_image("bmp", mode="P"), "palette BMP"),
    ("box-in-pixels", "error", None, predictions(np.multiply(BOXES, 48)), "predictions"),
    ("score-out-of-range", "warning", None, predictions(scores=[87, 0.5]), "1 of 2"),
    ("score-out-of-range", "warning", None, predictions(scores=[np.nan, -3]), "2 of 2"),
    ("mask-mismatch", "error", None, {CLASS_MASK: image_bytes(0, "png", (9, 8))}, "9x8, not 96x48"),
    ("mask-mismatch", "error", None, {CLASS_MASK: bytes(99)}, "class mask is not a PNG"),
    ("image-size-mismatch", "error", None, with_image(size=(48, 96)), "swapped"),
    ("image-size-mismatch", "warning", None, {"image/width": 0, "image/height": 0}, "0x0"),
    ("image-format-mismatch", "warning", None, {"image/encoded": image_bytes(3, "png")}, "is PNG"),
    ("image-exif-rotated", "warning", None, rotated("jpeg"), "rotated right"),
    ("image-exif-rotated", "warning", None, rotated("png", 3), "upside down"),
    ("image-mode", "warning", None, with_image(mode="CMYK"), "CMYK"),
    ("image-mode", "warning", None, with_image("png", mode="RGBA"), "alpha"),
    ("image-mode", "note", None, with_image(mode="L"), "grey"),
    ("image-duplicate", "warning", None, {"image/encoded": image_bytes(1)}, "a.record, record 1"),
    ("mask-mismatch", "error", None, {MASK: [FULL_MASK]}, "1 value for 2 boxes"),
    ("mask-mismatch", "error", None, {MASK: [1.0] * 96}, "96x48"),
    ("mask-mismatch", "error", 1, {MASK: [FULL_MASK, image_bytes(0, "png", (9, 9))]}, "9x9"),
    ("keypoints-mismatch", "error", None, keypoints([0.5] * 3), "3 values for 2 boxes"),
    ("keypoints-mismatch", "error", 1, keypoints([0.5, 70]), "pixels"),
    ("keypoints-mismatch", "error", 1, keypoints([0.5, 0.5], [2, 3]), "visibility"),
]


@pytest.mark.parametrize(
    ("code", "severity", "box", "changes", "words"), PLANTED, ids=[each[0] for each in PLANTED]
)
def test_a_planted_mistake_is_found_alone(check, tmp_path, code, severity, box, changes, words):
    findings = check([record(n, changes if n == 3 else {}) for n in range(5)])
    assert summary(findings) == [(code, severity, 3, box)]
    assert (findings[0].path, findings[0].image) == (str(tmp_path / "a.record"), "3.jpg")
    assert words in findings[0].message
    assert "3.jpg" in findings[0].message


@pytest.mark.parametrize("decode", [False, True])
@pytest.mark.parametrize("label_map", [LABELS, None])
def test_valid_data_of_every_shape_gives_nothing(check, label_map, decode):
    variety = [
        {"image/format": "JPG"},
        {"image/width": ..., "image/height": ..., "image/format": ...},
        {LABEL: ...},
        {TEXT: ...},
        corners([]) | classes(),
        second_box(0, 0, 1, 1),
        rotated("jpeg", 1),
        {"image/encoded": image_bytes(99, progressive=True) + b"trailer\xff\xda"},
        {MASK: [FULL_MASK] * 2} | keypoints([0.5, -99], [2, 0]),
        {"image/encoded": image_bytes(98)[:20] + b"stray" + image_bytes(98)[20:]},
        {MASK: [b"", b""], CLASS_MASK: FULL_MASK},
        with_image("bmp"),
        with_image("bmp", mode="L"),
        predictions(labels=[1, 0], scores=[1, 0]) | {"image/encoded": ...},
    ]
    records = [record(10 + n, changes) for n, changes in enumerate(variety)]
    assert check(records, label_map, decode=decode) == []


def test_inference_output_and_tfds_are_valid(check):
    assert check([predictions()] * 3) == []
    assert check([tfds_record()], {0: "cat", 1: "dog"}) == []
    assert check([tfds_record()], {1: "cat", 2: "dog"}) == []


def test_data_without_boxes_gets_a_note_unless_its_images_have_classes(check):
    bare = record(0, corners([]) | classes())
    assert [each.message for each in check([bare], None)] == ["no record has a box"]
    assert check([bare | {"image/class/label": [1, 2], "image/class/text": "owl"}]) == []


def test_only_decoding_sees_damage_inside_an_image(check):
    def damaged(data):
        return data[:45] + bytes(10) + data[55:]

    records = [record(n) for n in range(8)]
    records[5] |= {"image/encoded": damaged(image_bytes(5, "png")), "image/format": "png"}
    records[6] |= {MASK: [FULL_MASK, damaged(FULL_MASK)]}
    assert check(records) == []
    assert summary(check(records, decode=True)) == [
        ("image-undecodable", "error", 5, None),
        ("mask-mismatch", "error", 6, 1),
    ]


@pytest.mark.parametrize(
    ("format", "change", "words"),
    [
        ("png", lambda data: data[:-16] + bytes(4) + data[-12:], "IDAT chunk has a wrong checksum"),
        ("png", lambda data: image_bytes(0, "png", (96, 49))[:33] + data[33:], "end too early"),
        ("jpeg", lambda data: data[:-2] + b"\xff\xfe\x10\0\xff\xd9", "JPEG is damaged"),
        ("bmp", lambda data: data + bytes(2), "2 bytes after its pixels"),
        ("bmp", lambda data: data[:-1], "truncated"),
    ],
)
def test_images_that_pillow_reads_and_tensorflow_does_not(check, format, change, words):
    image = {"image/encoded": change(image_bytes(0, format)), "image/format": format}
    findings = check([record(0, image)], None, decode=True)
    assert any(each.severity == "error" and words in each.message for each in findings)


def test_dedupe_is_advised_only_for_a_copy_that_is_labelled_alike(check):
    findings = check([record(0), record(0), record(0, classes(3, 3))], None)
    assert [each.fix_options for each in findings] == [{"dedupe": True}, {}]


def test_a_record_file_in_place_of_the_image_is_named(check, tmp_path):
    inner = Path(stored(tmp_path / "inner", [record(1)])).read_bytes()
    (finding,) = check([record(0, {"image/encoded": inner})], None)
    assert "is a TFRecord file" in finding.message


@pytest.mark.parametrize(
    ("names", "severities"),
    [
        (["train", "val"], ["error"]),
        (["val/a", "test/a"], ["error"]),
        (["train-0", "train-1"], ["warning"]),
        (["all", "train", "val"], ["warning", "error"]),
    ],
)
def test_an_image_in_two_splits_is_an_error(cli, tmp_path, names, severities):
    paths = [tmp_path / "data" / f"{name}.record" for name in names]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        stored(path, [record(0, {"image/filename": f"{number}.jpg"})])
    report = json.loads(cli("check", *paths, "--json", status=int("error" in severities)).stdout)
    assert [each["severity"] for each in report["findings"]] == severities


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_output_grows_in_step_with_the_files(cli, tmp_path, options):
    def output_size(count):
        paths = [stored(tmp_path / f"{number:03}.record", [record(0)]) for number in range(count)]
        return len(cli("check", *paths, *options).stdout)

    assert output_size(120) < 2.2 * output_size(60)


def test_checking_goes_on_past_damage_and_foreign_files(tmp_path):
    payloads = [tfr.encode(record(0)), b"\xff", tfr.encode(record(2, {LABEL: [3, 9]}))]
    tfr.write(tmp_path / "b.record", payloads)
    damaged = bytearray((tmp_path / "b.record").read_bytes())
    damaged[100] ^= 1
    (tmp_path / "b.record").write_bytes(damaged)
    (tmp_path / "a.record").write_bytes(image_bytes())
    found = [(each.code, Path(each.path).name, each.index) for each in detection.check(tmp_path)]
    assert found == [
        ("unreadable-record", "a.record", 0),
        ("unreadable-record", "b.record", 0),
        ("unreadable-record", "b.record", 1),
    ]


def test_no_records(check, tmp_path):
    assert summary(check([])) == [("no-records", "error", None, None)]
    stored(tmp_path / "b.record", [record()])
    assert summary(detection.check(tmp_path)) == [("no-records", "warning", None, None)]


def test_records_are_checked_against_each_other(check):
    records = [record(0, keypoints([0.5] * 2)), record(3, {LABEL: [1, 3]} | keypoints([0.5] * 4))]
    assert summary(check(records, None)) == [
        ("label-text-mismatch", "error", 1, 1),
        ("keypoints-mismatch", "error", 1, None),
    ]


@pytest.mark.parametrize("shift", [-1, 1])
@pytest.mark.parametrize("text", [{}, {TEXT: ...}])
def test_labels_off_by_one(check, shift, text):
    records = [record(n, text | {LABEL: record(n)[LABEL] + shift}) for n in range(3)]
    (finding,) = [each for each in check(records) if each.code == "labels-off-by-one"]
    assert finding.severity == "error"


def test_label_map_faults(check, tmp_path):
    items = [(1, "cat"), (2, "dog"), (2, "wolf"), (3, "owl"), (4, "bat"), (5, "bat"), (0, "ox")]
    path = tmp_path / "map.pbtxt"
    path.write_text("\n".join(f"item {{ id: {label} name: '{name}' }}" for label, name in items))
    findings = check([record(0), record(1)], path)
    assert {each.path for each in findings} == {str(path)}
    assert [(each.code, each.message) for each in findings] == [
        ("label-map-duplicate", "id 2 is both 'dog' and 'wolf' (lines 2 and 3)"),
        ("label-map-duplicate", "'bat' has both id 4 and id 5 (lines 5 and 6)"),
        (
            "label-zero",
            "the label map gives 'ox' the id 0, or none, which TensorFlow refuses (line 7)",
        ),
        ("class-unused", "no box is of class 'bat' (id 4)"),
        ("class-unused", "no box is of class 'bat' (id 5)"),
    ]


@pytest.mark.parametrize("size", [(96, 48), (48, 64)])
def test_axes_swapped(check, size):
    def swaps(divisor):
        records = [
            record(n, corners(np.array(BOXES) * (size * 2) / (divisor * 2)))
            | {"image/encoded": image_bytes(n, size=size), "image/width": size[0]}
            | {"image/height": size[1]}
            for n in range(4)
        ]
        return [each for each in check(records) if each.code == "axes-swapped"]

    assert summary(swaps(size[::-1])) == [("axes-swapped", "error", 0, 1)]
    assert swaps(size) == []


def test_a_few_overruns_are_no_swap(check):
    records = [record(n, second_box(0.5, 0.1, 1.4, 0.4) if n < 2 else {}) for n in range(6)]
    assert {each.code for each in check(records)} == {"box-out-of-range"}


@pytest.fixture
def project(tmp_path):
    detection.LabelMap(LABELS).save(tmp_path / "map.pbtxt")
    (tmp_path / "data").mkdir()
    stored(tmp_path / "data" / "train.record", map(record, range(3)))
    stored(tmp_path / "data" / "val.record", [record(3)])

    def config(train='"data/train.record"', num_classes=3, settings="", eval_map="map.pbtxt"):
        (tmp_path / "pipeline.config").write_text(f"""
            model {{ ssd {{ num_classes: {num_classes} }} }}
            train_input_reader {{ label_map_path: "map.pbtxt" {settings}
                tf_record_input_reader {{ input_path: {train} }} }}
            eval_input_reader {{ label_map_path: "{eval_map}"
                tf_record_input_reader {{ input_path: "data/val.record" }} }}""")
        return tmp_path / "pipeline.config"

    return config


@pytest.mark.parametrize(
    ("changes", "code", "severity", "words"),
    [
        ({"num_classes": 2}, "num-classes", "error", "above 2 are never learnt"),
        ({"num_classes": 90}, "num-classes", "warning", "largest id is 3"),
        ({"train": '["data/tr*", "data/x*"]'}, "path-unmatched", "error", "'data/x*'"),
        ({"train": '"PATH_TO_BE_CONFIGURED/a"'}, "path-unmatched", "error", "placeholder"),
        ({"train": '"shards@1"'}, "path-unmatched", "error", "End the path in *"),
        ({"eval_map": "gone.pbtxt"}, "path-unmatched", "error", "label_map_path"),
        ({"train": r'"data\train.record"'}, "path-backslash", "error", r"\t as a tab"),
        ({"train": r'"data\*rain.record"'}, "path-backslash", "warning", "Windows only"),
        ({"train": '"data/*"'}, "image-duplicate", "error", "not independent of train"),
        ({"train": '"train.gz"'}, "unreadable-record", "error", "compressed"),
        ({"eval_map": "other.pbtxt"}, "label-text-mismatch", "error", "'owl' has id 0 here"),
        ({"settings": "sample_from_datasets_weights: [1, 1]"}, "list-lengths", "error", "2 for 1"),
    ],
)
def test_mistakes_in_a_config(project, tmp_path, changes, code, severity, words):
    for name in ("train.gz", "shards-00000-of-00001"):
        stored(tmp_path / name, map(record, range(3)))
    (tmp_path / "other.pbtxt").write_text(
        "item {id: 1 name: 'cat'} item {id: 2 name: 'dog'} item {id: 3 name: 'bat'}"
        "item {id: 0 name: 'background' display_name: 'owl'}"
    )
    assert detection.check(config=project()) == []
    (finding,) = detection.check(config=project(**changes))
    assert (finding.code, finding.severity) == (code, severity)
    assert words in finding.message


def test_classes_unmixed(project, tmp_path):
    def severities(source=None, **config):
        findings = detection.check(source, config=project(**config) if config else None)
        return [each.severity for each in findings if each.code == "classes-unmixed"]

    records = [corners(BOXES[:1]) | classes(label) for label in LABELS for _ in range(30)]
    for shard in range(6):
        stored(tmp_path / f"class-{shard}", records[15 * shard : 15 * shard + 15])
        stored(tmp_path / f"sorted-{shard}", records[shard::6])
    stored(tmp_path / "mixed", np.random.default_rng(0).permutation(records))
    small = "shuffle_buffer_size: 8"
    assert severities(tmp_path / "class-*") == ["note"]
    assert severities(train='"class-*"', settings=small) == []
    assert severities(train='"class-*"', settings=f"{small} num_readers: 1") == ["warning"]
    assert severities(train='"class-*"', settings="shuffle: false") == ["warning"]
    assert severities(train='"sorted-*"', settings=small) == ["warning"]
    assert severities(train='"sorted-*"') == []
    assert severities(train='"mixed"', settings="shuffle: false") == []


@pytest.mark.parametrize("names", [("train.record", "val.record"), ("train/a", "valid/a")])
@pytest.mark.parametrize("label_map", [LABELS, None])
def test_a_class_that_a_split_lacks(tmp_path, names, label_map):
    paths = [tmp_path / name for name in names]
    for number, (path, labels) in enumerate(zip(paths, [(1, 2), (2, 3)], strict=True)):
        path.parent.mkdir(parents=True, exist_ok=True)
        stored(path, [record(2 * number + n, classes(*labels)) for n in range(2)])
    in_train, in_val = detection.check(paths, label_map=label_map)
    assert (in_train.code, in_train.severity) == ("class-not-in-split", "warning")
    assert "train split has no example of class 'owl', but the val split has 2" in in_train.message
    assert (in_val.path, in_val.severity, "'cat'" in in_val.message) == (
        str(paths[1]),
        "note",
        True,
    )


def test_shards_and_unlabelled_splits_lack_no_class(tmp_path):
    stored(tmp_path / "test-train-00000-of-00002", [record(0)])
    stored(tmp_path / "test-train-00001-of-00002", [record(1)])
    stored(tmp_path / "test-test.record", [record(n, corners([]) | classes()) for n in (2, 3, 4)])
    assert detection.check(tmp_path, label_map=LABELS) == []


def test_a_config_whose_training_lacks_a_class(project, tmp_path):
    stored(tmp_path / "few.record", [record(1)])
    findings = detection.check(config=project(train='"few.record"'))
    assert [each.code for each in findings] == ["class-unused", "class-not-in-split"]


def test_memory_does_not_follow_the_size_of_the_data(tmp_path):
    def peak(count):
        base = record()
        padded = (base["image/encoded"] + b"%09d" % n * 20_000 for n in range(count))
        path = stored(tmp_path / "a.record", (base | {"image/encoded": data} for data in padded))
        tracemalloc.start()
        try:
            assert detection.check(path) == []
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(300) - peak(100) < 200 * 180_000 / 10


def test_the_command_groups_its_findings(cli, tmp_path):
    changes = {TEXT: ["cat", "dog\x1b[2J"], LABEL: ..., "image/filename": "\x1b[2J.jpg"}
    path = stored(tmp_path / "a.record", [record(n, changes) for n in range(5)])
    detection.LabelMap(LABELS).save(tmp_path / "map.pbtxt")
    printed = cli("check", path, "--label-map", tmp_path / "map.pbtxt", status=1).stdout
    assert printed.startswith(f"error text-unknown (5)\n  {path}, record 0, box 1: ")
    assert "  ... and 2 more\n  Fix: Spell" in printed
    assert "\x1b" not in printed
    assert "FAILED: 5 errors, 0 warnings, 2 notes. Checked 5 records with 10 boxes" in printed


def test_the_command_gives_json_and_passes_warnings(cli, project):
    config = project(num_classes=9)
    result = json.loads(cli("check", "--config", config, "--decode", "--json").stdout)
    assert (result["ok"], result["records"]) == (True, 4)
    (finding,) = result["findings"]
    assert (finding["code"], finding["path"], finding["index"]) == (
        "num-classes",
        str(config),
        None,
    )
    moved = cli("check", "--config", config, "--root", config.parent / "data", "--json", status=1)
    assert {each["code"] for each in json.loads(moved.stdout)["findings"]} == {"path-unmatched"}
    assert "either" in cli("check", status=2).stderr


def test_every_code_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "check.md").read_text(encoding="utf-8")
    assert dict(re.findall(r"^\| `([a-z-]+)` \| (error|warning|note)", page, re.MULTILINE)) == {
        name: code.severity for name, code in CODES.items()
    }
