import hashlib
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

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
from tfrecord_lite.cli.main import main
from tfrecord_lite.detection import Change

pytestmark = pytest.mark.filterwarnings("error")

CLASS_MASK = "image/segmentation/class/encoded"
SIZE = np.array([96, 48, 96, 48])
LEFT_HALF = np.arange(96)[None].repeat(48, 0) < 48


def per_object(*rows):
    """Lists of every kind that has a row per object, for the given rows of two."""
    lists = {
        MASK: [encoded(LEFT_HALF.astype(np.uint8)), encoded((~LEFT_HALF).astype(np.uint8))],
        OBJECT + "view": [b"Left", b"Rear"],
    }
    arrays = {
        OBJECT + "keypoint/x": np.float32([[0.25, 0.375], [0.625, 0.75]]),
        OBJECT + "keypoint/y": np.float32([[0.5, 0.5], [0.25, 0.25]]),
        OBJECT + "keypoint/visibility": np.int64([[2, 1], [0, 2]]),
        OBJECT + "area": np.float32([800, 1200]),
        OBJECT + "is_crowd": np.int64([0, 1]),
    }
    return {
        **{key: tfr.BytesList(values[row] for row in rows) for key, values in lists.items()},
        **{key: values[list(rows)].ravel() for key, values in arrays.items()},
    }


def full_record(number, changes=None):
    others = {"image/format": "jpg", "note": b"\xff\0", "weights": [0.1], "nothing": None}
    return record(number, per_object(0, 1) | others | (changes or {}))


def second_box(*box):
    return corners([BOXES[0], box])


def only_first_box():
    return corners(BOXES[:1]) | classes(1) | per_object(0)


def with_orientation(orientation, format="jpeg", **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    gradient = np.dstack(np.broadcast_arrays(*np.ogrid[0:240:5, 0:192:2], 90)).astype(np.uint8)
    return encoded(gradient, format, exif=exif.tobytes(), **options)


def opened(data):
    return Image.open(io.BytesIO(data))


def payloads(records):
    return [tfr.encode(each) for each in records]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    detection.LabelMap(LABELS).save("map.pbtxt")


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main(arguments) == status
        return capsys.readouterr().out

    return run


@pytest.fixture
def printed_commands(capsys):
    """The `fix` commands that `check` prints, by the code that they follow."""

    def commands(*arguments):
        main(["check", *arguments])
        groups = capsys.readouterr().out.split("\n\n")
        found = [re.match(r"(?s)\w+ (\S+).*\n +(tfrecord-lite fix .*)", each) for each in groups]
        return dict(match.groups() for match in found if match)

    return commands


def fixed(records, **options):
    result = detection.fix(stored("in.record", records), "out/a.record", **options)
    return result, list(tfr.read("out/a.record"))


def assert_records(found, expected):
    assert [each.keys() for each in found] == [each.keys() for each in expected]
    for one, other in zip(found, expected, strict=True):
        different = [
            key for key in one if tfr.encode({key: one[key]}) != tfr.encode({key: other[key]})
        ]
        assert different == []


# The mistake in record 3, which holds a cat and a dog, and that record after the correction.
CURES = [
    ("box-out-of-range", second_box(0.5, -0.02, 1.4, 0.75), second_box(0.5, 0, 1, 0.75)),
    ("box-out-of-range", second_box(1.25, 0.25, 1.5, 0.75), only_first_box()),
    ("box-inverted", second_box(0.9, 0.1, 0.5, 0.9), only_first_box()),
    ("box-empty", second_box(0.5, 0.1, 0.5, 0.9), only_first_box()),
    ("box-not-finite", second_box(0, 0, np.inf, np.nan), only_first_box()),
    ("box-duplicate", second_box(*BOXES[0]) | classes(1, 1), only_first_box()),
    ("box-in-pixels", corners(BOXES * SIZE), {}),
    ("box-in-pixels", second_box(*BOXES[1] * SIZE), {}),
    ("box-in-pixels", predictions(BOXES * SIZE), predictions()),
    (
        "keypoints-mismatch",
        {OBJECT + "keypoint/x": [24.0, 36, 60, 72], OBJECT + "keypoint/y": [24.0, 24, 12, 12]},
        {},
    ),
    ("label-unknown", {LABEL: [1, 9]}, {}),
    ("label-zero", {LABEL: [0, 2]}, {}),
    ("label-text-mismatch", {LABEL: [1, 3]}, {}),
    ("text-unknown", {TEXT: ["Cat", "dog "]}, {}),
    ("text-unknown", {TEXT: ["cat", "-dog"], LABEL: ...}, {LABEL: ...}),
    ("image-duplicate", full_record(1), None),
]


@pytest.mark.parametrize(("code", "mistake", "cured"), CURES, ids=[each[0] for each in CURES])
def test_the_printed_command_cures_a_finding_and_changes_nothing_else(
    run, printed_commands, code, mistake, cured
):
    records = [full_record(n, mistake if n == 3 else {}) for n in range(5)]
    stored("my data.record", records)
    commands = printed_commands("my data.record", "--label-map", "map.pbtxt")
    assert list(commands) == [code]
    run(*shlex.split(commands[code])[1:])
    assert detection.check("fixed/my data.record", label_map=LABELS) == []
    records[3:4] = [] if cured is None else [full_record(3, cured)]
    assert_records(list(tfr.read("fixed/my data.record")), records)


@pytest.mark.parametrize(
    ("code", "mistake"),
    [
        ("labels-off-by-one", lambda values: {LABEL: values[LABEL] - 1}),
        (
            "axes-swapped",
            lambda values: (
                corners(np.multiply(BOXES, [2, 0.5, 2, 0.5]))
                | {OBJECT + "keypoint/x": values[OBJECT + "keypoint/x"] * 2}
                | {OBJECT + "keypoint/y": values[OBJECT + "keypoint/y"] / 2}
            ),
        ),
    ],
)
def test_a_mistake_in_every_record_is_cured(run, printed_commands, code, mistake):
    records = [full_record(n) for n in range(4)]
    stored("a.record", [each | mistake(each) for each in records])
    commands = printed_commands("a.record", "--label-map", "map.pbtxt")
    assert "box-out-of-range" not in commands
    run(*shlex.split(commands[code])[1:])
    assert_records(list(tfr.read("fixed/a.record")), records)


def test_swapped_axes_are_corrected_only_in_the_file_that_has_them(printed_commands):
    stored("good.record", map(record, range(4)))
    swapped = corners(np.multiply(BOXES, [2, 0.5, 2, 0.5]))
    stored("bad.record", [record(n, swapped) for n in range(4, 8)])
    assert printed_commands("good.record", "bad.record") == {
        "axes-swapped": "tfrecord-lite fix bad.record -o fixed/bad.record --swap-divisors"
    }


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("format", ["jpeg", "png"])
def test_a_rotated_image_is_cured(run, printed_commands, orientation, format):
    data = with_orientation(orientation, format)
    values = record(0, {"image/encoded": data, "image/format": format, "image/key/sha256": "old"})
    stored("a.record", [values])
    run(*shlex.split(printed_commands("a.record")["image-exif-rotated"])[1:])
    assert detection.check("fixed/a.record") == []
    (found,) = tfr.read("fixed/a.record")
    new, upright = found["image/encoded"][0], ImageOps.exif_transpose(opened(data))
    assert opened(new).format == format.upper()
    error = np.abs(np.int16(opened(new)) - np.int16(upright)).max()
    assert error <= (6 if format == "jpeg" else 0)
    changes = {"image/encoded": new, "image/key/sha256": hashlib.sha256(new).hexdigest()}
    changes |= {"image/width": upright.width, "image/height": upright.height}
    assert_records([found], [values | changes])


def test_only_masks_that_match_the_old_pixels_are_rotated():
    drawn_upright = encoded(np.eye(96, 48, dtype=np.uint8))
    changes = {"image/encoded": with_orientation(6), CLASS_MASK: drawn_upright}
    _, (found,) = fixed([full_record(0, changes)], auto_orient=True)
    assert found[CLASS_MASK] == [drawn_upright]
    assert np.array_equal(opened(found[MASK][0]), np.rot90(LEFT_HALF, -1))


def test_one_command_cures_everything_and_keeps_the_splits_apart(run, printed_commands):
    tfr.write("train.record", [record(n, {LABEL: [9, 9]}) for n in range(4)], shards=2)
    stored("val.record", [record(0), record(4, second_box(0.5, 0.5, 1.5, 1)), record(5)])
    commands = printed_commands("train.record-*", "val.record", "--label-map", "map.pbtxt")
    assert commands["apply"].startswith("tfrecord-lite fix train.record@2 val.record -o fixed/ ")
    run(*shlex.split(commands["apply"])[1:])
    assert (tfr.count("fixed/train.record@2"), tfr.count("fixed/val.record")) == (4, 2)
    assert detection.check("fixed", label_map=LABELS) == []
    assert "-o fixed-2/val.record" in printed_commands("val.record")["box-out-of-range"]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("text", ["balloon'$(>x)", "balloon\r", "balloon\x1b'\\", "balloon`é`"])
def test_a_shell_gets_names_from_the_data_as_text(run, printed_commands, text):
    detection.LabelMap({1: "the red balloon", 2: "dog"}).save("map.pbtxt")
    stored("-a;b.record", [record(0, {TEXT: [f"the red {text}", "dog"]})])
    command = printed_commands("--label-map", "map.pbtxt", "--", "-a;b.record")["text-unknown"]
    assert command.isprintable()
    echoed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"])
    run(*echoed.decode().split("\0")[1:-1])
    assert next(detection.read("fixed/-a;b.record")).truth.names == ["the red balloon", "dog"]


def test_findings_carry_their_cure_for_programs(run):
    stored("a.record", [record(0, second_box(0.5, 0.5, 1.5, 1)), record(1, {LABEL: [9]})])
    result = json.loads(run("check", "a.record", "--json", status=1))
    assert [(each["fix_options"], each["command"]) for each in result["findings"]] == [
        ({"clip": True}, "tfrecord-lite fix a.record -o fixed/a.record --clip"),
        ({}, None),
    ]


def test_valid_records_keep_their_bytes_under_every_cure():
    records = [full_record(0), record(1, corners([]) | classes()), full_record(2, predictions())]
    switches = ["clip", "drop_bad_boxes", "normalize", "relabel", "auto_orient", "dedupe"]
    options = dict.fromkeys(switches, True) | {"max_side": 96, "classes": LABELS.values()}
    result, _ = fixed(records, label_map=LABELS, **options)
    assert list(tfr.read_records("out/a.record")) == payloads(records)
    assert result.changes == dict.fromkeys(options, Change())


def test_swap_xy_exchanges_the_lists():
    _, found = fixed([full_record(0, predictions())], swap_xy=True)
    swapped, points = np.array(BOXES)[:, [1, 0, 3, 2]], per_object(0, 1)
    x, y = OBJECT + "keypoint/x", OBJECT + "keypoint/y"
    changes = corners(swapped) | predictions(swapped) | {x: points[y], y: points[x]}
    assert_records(found, [full_record(0, changes)])


def test_only_predictions_that_are_not_finite_are_dropped():
    boxes = [BOXES[0], BOXES[0], [0, 0, 0, 0], [0, 0, np.inf, 1], BOXES[1]]
    values = predictions(boxes, [1] * 5, [0.5, 0.5, 0, 0.5, np.nan])
    _, found = fixed([values], drop_bad_boxes=True)
    assert_records(found, [predictions(boxes[:3], [1] * 3, [0.5, 0.5, 0])])


def test_clipping_updates_the_area_of_a_box_but_not_of_a_mask():
    outside = corners([[0.5, 0, 1.5, 1]] * 2) | {OBJECT + "area": [96.0 * 48, 1000]}
    _, (found,) = fixed([record(0, outside)], clip=True)
    assert found[OBJECT + "area"].tolist() == [48 * 48, 1000]


@pytest.mark.parametrize(
    ("changes", "options", "warning"),
    [
        ({LABEL: [1]}, {"clip": True}, "copied unchanged"),
        ({"image/encoded": image_bytes()[:900]}, {"max_side": 9}, "cannot be decoded"),
        ({"image/encoded": ...}, {"max_side": 9}, "no image under image/encoded"),
        ({"image/encoded": ...}, {"dedupe": True}, "no image to compare"),
    ],
)
def test_what_cannot_be_corrected_is_kept_with_a_warning(changes, options, warning):
    records = [record(0, changes)] * 3
    with pytest.warns(UserWarning, match=f"in.record, record 0 and 2 more: .*{warning}"):
        fixed(records, label_map=LABELS, **options)
    assert list(tfr.read_records("out/a.record")) == payloads(records)


def test_dropping_every_record_gives_a_warning():
    with pytest.warns(UserWarning, match="All 1 records were dropped"):
        fixed([record(0)], exclude="in.record")


POLYGON = OBJECT + "polygon"
OTHER_IDS = {"relabel": True, "label_map": {1: "dog", 2: "cat"}}


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        (corners(BOXES * SIZE), {"clip": True}, "add normalize=True"),
        (second_box(1.2, 0, 1.4, 1), {"clip": True}, "add drop_bad_boxes=True"),
        (corners(BOXES * SIZE) | {"image/width": 9}, {"normalize": True}, "record says 9x48"),
        ({LABEL: [1]}, {"swap_xy": True}, "cannot change with the others"),
        ({OBJECT + "odd": [1, 2, 3]}, {"classes": ["cat"]}, "odd.*which of these 3 values"),
        ({POLYGON: [0.5] * 16}, {"classes": ["cat"]}, "polygon.*which of these 16 values"),
        ({POLYGON: [0.5] * 16}, {"swap_xy": True}, "polygon.*no longer match"),
        ({POLYGON: [40.0] * 16}, {"max_side": 9}, "polygon.*no longer match"),
        ({"depth": image_bytes(0, "png")}, {"max_side": 9}, "depth.*old size"),
        ({CLASS_MASK: b"png"}, {"rename": {"cat": "dog"}}, "keep the old ones"),
        ({CLASS_MASK: b"png"}, OTHER_IDS, "keep the old ones"),
        ({TEXT: ...}, OTHER_IDS, "has no class text"),
        (predictions(), OTHER_IDS, "Remove the predictions"),
        ({}, {"relabel": True, "label_map": {1: "dog", 2: "owl"}}, "no class 'cat'"),
    ],
)
def test_a_record_that_cannot_follow_a_change_is_refused(changes, options, message):
    with pytest.raises(tfr.DecodeError, match=f"in.record, record 0.*{message}"):
        fixed([record(0, changes)], **options)
    assert os.listdir("out") == []


@pytest.mark.parametrize(
    ("counts", "width"), [([3, 5], 1), ([3, 4], 1), ([0, 2], 1), ([3, 5], 2), ([2, 0], 1)]
)
@pytest.mark.parametrize("name", ["polygon", "polygon/x"])
def test_a_counted_list_follows_its_boxes(counts, width, name):
    values = np.float32(np.repeat([1, 2], np.multiply(counts, width)))
    lists = {OBJECT + name: values, POLYGON + "/num": counts, OBJECT + "count": 2}
    _, (found,) = fixed([record(0, lists)], classes=["dog"])
    assert found[OBJECT + name].tolist() == [2] * counts[1] * width
    assert (list(found[POLYGON + "/num"]), list(found[OBJECT + "count"])) == (counts[1:], [1])


@pytest.mark.parametrize("text", [b"caf\xe9", np.array("dog").tobytes()])
def test_class_text_keeps_its_bytes(text):
    changes = corners([[0.9, 0, 0.1, 1], BOXES[1]]) | {TEXT: [b"cat", text]}
    _, (found,) = fixed([record(0, changes)], drop_bad_boxes=True)
    assert found[TEXT] == [text]


def test_unknown_fields_stay():
    unknown = b"\x2a\x05extra"
    tfr.write("a", [tfr.encode(record(0, second_box(0.5, 0.5, 1.5, 1))) + unknown])
    detection.fix("a", "b", clip=True)
    assert next(tfr.read_records("b")).endswith(unknown)
    assert_records(list(tfr.read("b")), [record(0, second_box(0.5, 0.5, 1, 1))])


@pytest.mark.parametrize(
    ("options", "shape"), [({"max_side": 24}, [12, 24, 3]), ({"auto_orient": True}, [96, 48, 3])]
)
def test_a_shape_follows_its_image(options, shape):
    changes = {"image/encoded": with_orientation(6), "image/shape": [48, 96, 3]}
    _, (found,) = fixed([record(0, changes)], **options)
    assert found["image/shape"].tolist() == shape


def test_dedupe_drops_only_copies_that_add_nothing():
    reordered = record(0, corners(BOXES[::-1]) | classes(2, 1))
    other = record(0, classes(3, 3))
    records = [record(0), reordered, other, other, record(0, corners([]) | classes())]
    with pytest.warns(UserWarning, match="record 2: it repeats an image with other labels"):
        fixed(records, dedupe=True)
    assert list(tfr.read_records("out/a.record")) == payloads([record(0), other])
    with pytest.raises(tfr.DecodeError, match=r"another split.*exclude="):
        detection.fix([stored("train", [record(0)]), stored("val", [other])], "o/", dedupe=True)


def test_a_printed_command_has_the_options_that_its_own_need(run, printed_commands):
    mistakes = [corners(BOXES * SIZE), second_box(0.5, 0.5, 1.5, 1), {LABEL: [9, 9]}]
    records = [record(0, {TEXT: ["Cat", "dog"]}), *map(record, (1, 2, 3), mistakes)]
    commands = printed_commands(str(stored("a.record", records)), "--label-map", "map.pbtxt")
    assert {"box-out-of-range", "label-unknown", "apply"} < commands.keys()
    for command in commands.values():
        run(*shlex.split(command)[1:], "--dry-run")
    stored("a.record", [*records, record(4, {TEXT: ["zebra", "dog"]})])
    assert "label-unknown" not in printed_commands("a.record", "--label-map", "map.pbtxt")


def test_a_printed_command_reads_a_damaged_file(run, printed_commands, tmp_path):
    stored("a.record", [record(0, second_box(0.5, 0.5, 1.5, 1)), record(1)])
    os.truncate("a.record", os.path.getsize("a.record") - 9)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        run(*shlex.split(printed_commands("a.record")["box-out-of-range"])[1:])
    assert tfr.count("fixed/a.record") == 1


def test_a_printed_command_names_many_files_with_a_glob(run, printed_commands):
    os.mkdir("d")
    for n in range(12):
        stored(f"d/{n}.record", [record(n, second_box(0.5, 0.5, 1.5, 1))])
    command = printed_commands("d")["box-out-of-range"]
    assert command == f'tfrecord-lite fix "d{os.sep}*.record" -o fixed/ --clip'
    run(*shlex.split(command)[1:])
    assert tfr.count("fixed") == 12


@pytest.mark.parametrize("output", ["x{split}/", "x{split}/a{split}"])
def test_braces_in_the_output_are_text(output):
    detection.fix(stored("a{split}", [record(0)]), output, clip=True)
    assert os.listdir("x{split}") == ["a{split}"]


@pytest.mark.parametrize("shards", [None, 2])
def test_each_file_costs_the_same_number_of_calls(monkeypatch, shards):
    calls = []

    def counting(name, real):
        return lambda *args, **options: calls.append(name) or real(*args, **options)

    for name in ("stat", "lstat", "listdir", "scandir"):
        monkeypatch.setattr(os, name, counting(name, getattr(os, name)))
    totals, listings = [], []
    for size in (5, 50):
        names = [stored(f"{size}-{n}.record", [corners(BOXES)]) for n in range(size)]
        calls.clear()
        detection.fix(names, f"out{size}/", clip=True, shards=shards)
        totals.append(len(calls))
        listings.append(calls.count("listdir") + calls.count("scandir"))
    assert totals[1] <= 11 * totals[0]
    assert listings[1] == listings[0]


@pytest.mark.parametrize("label_map", [LABELS, None])
@pytest.mark.parametrize(
    ("options", "expected_map", "names"),
    [
        ({"rename": {"cat": "lynx"}}, {1: "lynx", 2: "dog", 3: "owl"}, "lynx dog dog owl"),
        ({"rename": {"cat": "owl"}}, {2: "dog", 3: "owl"}, "owl dog dog owl"),
        ({"rename": {"owl": "pet", "dog": "pet"}}, {1: "cat", 2: "pet"}, "cat pet pet pet"),
        (
            {"rename": {"cat": "dog", "dog": "cat"}},
            {1: "dog", 2: "cat", 3: "owl"},
            "dog cat cat owl",
        ),
        ({"classes": ["owl", "cat"]}, {1: "cat", 3: "owl"}, "cat owl"),
        ({"rename": {"owl": "bird"}, "classes": ["bird"]}, {3: "bird"}, "bird"),
    ],
)
def test_the_label_map_follows_the_classes(label_map, options, expected_map, names):
    result, _ = fixed([full_record(0), full_record(1)], label_map=label_map, **options)
    assert result.label_map == detection.LabelMap.load(result.label_map_path) == expected_map
    found = [name for sample in detection.read("out/a.record") for name in sample.truth.names]
    assert found == names.split()
    assert detection.check("out/a.record", label_map="out/label_map.pbtxt") == []


def test_dropping_every_box_of_a_record_leaves_empty_lists_of_the_same_kinds():
    densepose = {OBJECT + "densepose/num": [3, 1], OBJECT + "densepose/u": [0.25, 0.5, 0.75, 1]}
    result, found = fixed([full_record(0, densepose)], label_map=LABELS, classes=["owl"])
    empty = corners([]) | classes() | per_object()
    empty |= {
        key: np.array(values)[:0] for key, values in tfr.decode(tfr.encode(densepose)).items()
    }
    assert_records(found, [full_record(0, empty)])
    assert result.changes == {"classes": Change(boxes_dropped=2, records_changed=1)}


def test_objects_keep_their_own_numbers_of_keypoints():
    def points(counts, x):
        lists = {"num": counts, "x": x, "y": x, "text": [str(each) for each in x]}
        return {f"{OBJECT}keypoint/{name}": values for name, values in lists.items()}

    _, found = fixed([record(0, points([1, 3], [0.125, 0.25, 0.5, 0.75]))], classes=["cat"])
    assert_records(found, [record(0, corners(BOXES[:1]) | classes(1) | points([1], [0.125]))])


def test_labels_without_text_and_predictions_follow_a_merge():
    records = [record(0, {TEXT: ...} | predictions(labels=[3, 1]))]
    _, found = fixed(records, label_map=LABELS, rename={"cat": "dog"}, classes=["dog"])
    expected = {TEXT: ..., LABEL: [2, 2]} | predictions(BOXES[1:], [2], [0.25])
    assert_records(found, [record(0, expected)])


def test_a_box_with_an_empty_text_is_of_the_class_of_its_label():
    records = [record(0, {TEXT: ["cat", ""]})]
    _, (found,) = fixed(records, label_map=LABELS, rename={"dog": "owl"}, classes=["owl"])
    assert (list(found[LABEL]), found[TEXT]) == ([3], [b""])


def test_a_new_class_does_not_take_an_id_that_is_stored_without_text():
    records = [record(0, {LABEL: ...}), record(1, {TEXT: ..., LABEL: [1, 2]})]
    result, _ = fixed(records, rename={"cat": "lynx"})
    assert result.label_map == {3: "lynx", 4: "dog"}


def test_a_renamed_item_keeps_its_keypoints_and_matches_by_either_name(tmp_path):
    (tmp_path / "map.pbtxt").write_text(
        'item { id: 1 name: "/m/1" display_name: "cat" keypoints { id: 0 label: "ear" } }'
        'item { id: 2 name: "/m/2" display_name: "dog" }'
    )
    records = [record(0, {TEXT: ["/m/1", "/m/2"]})]
    _, (found,) = fixed(records, label_map="map.pbtxt", rename={"cat": "lynx"})
    text = (tmp_path / "out/label_map.pbtxt").read_text()
    assert found[TEXT] == [b"lynx", b"/m/2"]
    assert re.findall('"(.*)"', text) == ["lynx", "ear", "/m/2", "dog"]


def test_another_label_map_beside_the_output_is_never_replaced():
    detection.LabelMap(LABELS).save("out/label_map.pbtxt")
    with pytest.warns(UserWarning, match="holds other classes"):
        result, _ = fixed([record(0)], label_map="out/label_map.pbtxt", classes=["cat"])
    assert detection.LabelMap.load("out/label_map.pbtxt") == LABELS
    assert detection.LabelMap.load(result.label_map_path) == {1: "cat"}
    with pytest.raises(ValueError, match="would overwrite the input"):
        fixed([record(0)], label_map=result.label_map_path, rename={"cat": "lynx"})


def test_classification_records_are_renamed_and_selected():
    def image(name, label):
        return {
            "image/encoded": image_bytes(),
            "image/class/text": name,
            "image/class/label": label,
        }

    records = [image("cat", 0), image("dog", 1), image("owl", 2)]
    result, found = fixed(records, rename={"owl": "cat"}, classes=["cat"])
    assert_records(found, [image("cat", 0)] * 2)
    assert result.changes == {
        "rename": Change(images_changed=1, records_changed=1),
        "classes": Change(records_dropped=1),
    }


def test_tfds_records_keep_their_layout():
    _, (found,) = fixed(
        [tfds_record()], label_map={0: "cat", 1: "dog"}, classes=["dog"], max_side=48
    )
    assert opened(found["image"][0]).size == (48, 24)
    expected = {"image": found["image"], "objects/bbox": tfds_record()["objects/bbox"][4:]}
    expected |= {"objects/label": [1], "objects/area": [324], "objects/is_crowd": [1]}
    assert_records([found], [tfds_record() | expected])


@pytest.mark.parametrize("label_map", [{0: "cat", 1: "dog"}, {1: "cat", 2: "dog"}])
def test_tfds_labels_keep_their_classes_under_the_new_label_map(label_map):
    result, (found,) = fixed([tfds_record()], label_map=label_map, classes=["dog"])
    (sample,) = detection.read("out/a.record", label_map=result.label_map_path)
    assert (list(found["objects/label"]), sample.truth.names) == ([1], ["dog"])


def test_scaling_takes_masks_areas_size_and_hash_along():
    class_mask = encoded(Image.fromarray(np.uint8(LEFT_HALF * 255)).convert("P"))
    changes = {CLASS_MASK: class_mask, "image/key/sha256": "old"}
    records = [
        full_record(0, changes),
        record(1, {MASK: np.float32([LEFT_HALF, ~LEFT_HALF]).ravel()}),
    ]
    result, (first, second) = fixed(records, max_side=24)
    image, small = first["image/encoded"][0], LEFT_HALF[::4, ::4]
    assert (opened(image).format, opened(image).size) == ("JPEG", (24, 12))
    assert np.array_equal([opened(mask) for mask in first[MASK]], [small, ~small])
    assert np.array_equal(second[MASK], np.ravel([small, ~small]))
    assert np.array_equal(opened(first[CLASS_MASK][0]), small * 255)
    changes = {key: first[key] for key in ("image/encoded", MASK, CLASS_MASK)}
    changes |= {"image/width": 24, "image/height": 12, OBJECT + "area": [50.0, 75]}
    changes["image/key/sha256"] = hashlib.sha256(image).hexdigest()
    assert_records([first], [full_record(0, changes)])
    assert result.changes == {"max_side": Change(images_changed=2, records_changed=2)}


@pytest.mark.parametrize(
    ("data", "format", "expected"),
    [
        (encoded(np.full((48, 96), 40_000, np.uint16)), "png", 40_000),
        (encoded(np.full((48, 96, 4), (9, 8, 7, 0), np.uint8)), "png", (9, 8, 7, 0)),
        (encoded(Image.new("RGB", (96, 48), "red").convert("P")), "png", (255, 0, 0)),
        (encoded(np.full((48, 96, 3), 7, np.uint8), "bmp"), "bmp", (7, 7, 7)),
    ],
    ids=["16 bits", "transparent", "palette", "bmp"],
)
def test_scaling_keeps_the_values_of_lossless_images(data, format, expected):
    _, (found,) = fixed([record(0, {"image/encoded": data, "image/format": format})], max_side=24)
    pixels = np.array(opened(found["image/encoded"][0]))
    assert (pixels.shape[:2], found["image/format"]) == ((12, 24), [b"png"])
    assert (pixels == expected).all()


def test_scaling_keeps_raw_pixels_raw_and_an_orientation_as_it_is():
    raw = {"image/encoded": bytes([7]) * (96 * 48 * 3), "image/format": "raw"}
    _, found = fixed(
        [record(0, raw), record(1, {"image/encoded": with_orientation(6)})], max_side=24
    )
    small = {"image/encoded": bytes([7]) * (24 * 12 * 3), "image/width": 24, "image/height": 12}
    assert_records(found[:1], [record(0, raw | small)])
    assert opened(found[1]["image/encoded"][0]).getexif()[0x0112] == 6


def test_the_command_counts_each_option(run, tmp_path):
    stored("val.record", [record(1)])
    records = [record(0, second_box(0.5, 0.5, 1.5, 1)), record(1), record(2), record(2)]
    stored("a.record", records)
    line = "fix a.record -o out/a.record.gz --clip --dedupe --exclude val.record --normalize"
    line += " --classes cat,bird --rename owl=bird"
    assert run(*line.split(), "--dry-run").splitlines() == [
        "--exclude    dropped 1 record",
        "--dedupe     dropped 1 record",
        "--normalize  changed nothing",
        "--clip       changed 1 box in 1 record",
        "--rename     changed 1 box in 1 record",
        "--classes    dropped 1 box in 1 record",
        "",
        "Dry run: would keep 2 of 4 records. Nothing was written.",
    ]
    assert not (tmp_path / "out").exists()
    result = json.loads(run(*line.split(), "--json"))
    assert (result["records"], result["label_map"]) == (2, {"1": "cat", "3": "bird"})
    assert result["changes"]["classes"]["boxes_dropped"] == 1
    assert tfr.count(result["outputs"][0]["paths"], compression="gzip") == 2


def test_a_folder_keeps_files_of_one_name_apart_and_a_file_pools_no_splits(tmp_path):
    for number, split in enumerate(["train", "valid"]):
        (tmp_path / split).mkdir()
        stored(tmp_path / split / "a.record", [record(number)])
    result = detection.fix("*/a.record", "out/", clip=True)
    assert [each.paths for each in result.outputs] == [
        ["out/train/a.record"],
        ["out/valid/a.record"],
    ]
    assert re.search(r">clip</td><td [^>]*>0</td>", result._repr_html_())
    with pytest.raises(ValueError, match="would pool the train and val splits"):
        detection.fix(["train", "valid"], "all.record", clip=True)
    assert detection.fix("out/**", "all.record", clip=True).records == 2


@pytest.mark.extras
def test_urls_go_in_and_out():
    tfr.write("memory://fix/in/a.record", [record(0)])
    result = detection.fix("memory://fix/in/a.record", "memory://fix/out/", classes=["dog"])
    (sample,) = detection.read("memory://fix/out/a.record", label_map=result.label_map_path)
    assert (sample.truth.names, sample.label_map) == (["dog"], {2: "dog"})


def test_a_stream_is_read_once():
    with open(stored("a.record", [record(0)]), "rb") as stream:
        with pytest.raises(ValueError, match="needs label_map="):
            detection.fix(stream, "b.record", classes=["dog"])
        detection.fix(stream, "b.record", classes=["dog"], label_map=LABELS)
    assert next(detection.read("b.record")).truth.names == ["dog"]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {}, "no correction was asked for"),
        ({}, {"classes": ["Dog"]}, "classes= names 'Dog'.*Did you mean 'dog'"),
        ({}, {"rename": {"ox": "cow"}}, "The classes are 'cat', 'dog'"),
        ({}, {"rename": {"cat": "lynx"}, "classes": ["cat"]}, "give 'lynx' instead"),
        ({}, {"rename": {"cat": ""}}, "is empty"),
        ({}, {"classes": "cat"}, "list of names"),
        ({}, {"relabel": True}, "needs label_map="),
        ({}, {"max_side": 0}, "at least 1"),
        ({}, {"clip": True, "output": "in.record"}, "overwrite the input"),
        ({}, {"clip": True, "output": "./"}, "overwrite the input"),
        ({}, {"clip": True, "output": None}, "dry_run"),
        ({}, {"clip": True, "output": "-"}, "a file's path or a URL"),
        ({TEXT: ...}, {"classes": ["cat"]}, "no class names: give them with label_map="),
        ({LABEL: [1, 1]}, {"classes": ["cat"]}, "label 1 is both 'cat' and 'dog'"),
        (
            corners(BOXES * SIZE) | dict.fromkeys(["image/encoded", "image/width"], ...),
            {"normalize": True, "classes": ["cat"]},
            "record 0: normalize=True needs the image's size",
        ),
    ],
)
def test_a_mistaken_call_writes_nothing(tmp_path, changes, options, message):
    stored("in.record", [record(0, changes)])
    with pytest.raises((ValueError, TypeError), match=message):
        detection.fix("in.record", **{"output": "out.record", **options})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.record", "map.pbtxt"]


@given(
    st.lists(
        st.lists(st.floats(-2, 2, width=32) | st.floats(width=32), min_size=4, max_size=4),
        min_size=2,
        max_size=2,
    )
)
def test_any_boxes_end_up_valid_or_dropped_or_reported(boxes):
    options = dict.fromkeys(["normalize", "clip", "drop_bad_boxes"], True)
    path = stored("in.record", [full_record(0, corners(boxes))])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result = detection.fix(path, "out.record", overwrite=True, **options)
    (sample,) = detection.read("out.record")
    assert len(sample.truth) == 2 - result.changes["drop_bad_boxes"].boxes_dropped
    codes = {each.code for each in detection.check("out.record") if each.severity == "error"}
    assert not codes or (codes == {"box-in-pixels"} and "not clipped" in str(caught[0].message))


@pytest.mark.parametrize(
    ("rename", "name"),
    [({"Cat": "cat"}, "cat"), ({"cat": "Cat"}, "Cat"), ({"cat": "pet", "Cat": "pet"}, "pet")],
)
def test_two_spellings_of_one_label_merge_without_a_label_map(tmp_path, rename, name):
    boxes = detection.Boxes([[0, 0, 1, 1]] * 3, labels=[1, 1, 2], names=["cat", "Cat", "dog"])
    detection.write(tmp_path / "a", [detection.Sample(None, truth=boxes)])
    result = detection.fix(tmp_path / "a", tmp_path / "b", rename=rename)
    (sample,) = detection.read(tmp_path / "b")
    assert (sample.truth.names, sample.truth.labels.tolist()) == ([name, name, "dog"], [1, 1, 2])
    assert dict(result.label_map) == {1: name, 2: "dog"}


def test_two_exchanged_letters_in_a_short_name_get_a_suggestion(tmp_path):
    boxes = detection.Boxes([[0, 0, 1, 1]] * 2, names=["cat", "dog"])
    detection.write(tmp_path / "a", [detection.Sample(None, truth=boxes)])
    with pytest.raises(ValueError, match="Did you mean 'dog'"):
        detection.fix(tmp_path / "a", classes=["dgo"], dry_run=True)
