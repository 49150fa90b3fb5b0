import json
import os
from typing import get_type_hints

import numpy as np
import pytest
from PIL import Image

import tfrecord_lite as tfr
from tests.marks import needs_symlinks
from tests.viz.helpers import ERROR_RED, GREY, LABELS, encoded, noise, sample_with, where
from tfrecord_lite import detection, viz
from tfrecord_lite.cli.main import main
from tfrecord_lite.detection import Boxes, Sample

BOX = (0.25, 0.4, 0.75, 0.9)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command line in this process, in a folder that holds three records and their map."""
    monkeypatch.chdir(tmp_path)
    detection.LabelMap(LABELS).save("map.pbtxt")
    detection.write("a.record", [sample_with(BOX, filename=f"p{n}.jpg") for n in range(3)])

    def run(line, *more, status=0):
        try:
            result = main([*line.split(), *map(str, more)])
        except SystemExit as stop:
            result = stop.code
        printed = capsys.readouterr()
        assert result == status, printed
        return printed.out + printed.err

    return run


def pixels(path):
    with Image.open(path) as image:
        converted = image.convert("RGB")
    converted.info.clear()  # Pillow would compare the mark that `view` leaves.
    return converted


def test_a_contact_sheet_is_the_grid(run):
    assert "contact sheet of 3 records" in run("view a.record --label-map map.pbtxt -o new/a.png")
    assert pixels("new/a.png") == viz.grid(detection.read("a.record", label_map=LABELS))
    run("view a.record -o a.JPG")
    with Image.open("a.JPG") as sheet:
        assert sheet.format == "JPEG"


def test_a_folder_gets_one_drawing_per_record(run):
    run("view a.record -o out")
    assert sorted(os.listdir("out")) == ["000000-p0.png", "000001-p1.png", "000002-p2.png"]
    assert pixels("out/000000-p0.png") == viz.draw(sample_with(BOX))


def test_filenames_stay_in_the_folder_and_do_not_collide(run, tmp_path):
    names = ["../up.jpg", str(tmp_path / "abs.jpg"), "..\\up.jpg", "..", "", "a\0b", "猫" * 300]
    detection.write("a.record", [sample_with(filename=name) for name in names * 2])
    run("view a.record -o out")
    assert sorted(os.listdir()) == ["a.record", "map.pbtxt", "out"]
    assert len(os.listdir("out")) == 2 * len(names)


@needs_symlinks
def test_a_link_in_the_folder_is_not_followed(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/000000-p0.png").symlink_to(tmp_path / "map.pbtxt")
    run("view a.record -o out --overwrite")
    assert detection.LabelMap.load("map.pbtxt") == LABELS


def test_inputs_are_never_overwritten(run):
    os.rename("a.record", "a.png")
    assert "overwrite" in run("view a.png -o a.png", status=2)
    assert tfr.count("a.png") == 3
    os.mkdir("images")
    Image.new("RGB", (9, 9)).save("images/p0.png")
    assert "overwrite" in run("view a.png --images images -o images/p0.png", status=2)
    assert "overwrite" in run("view a.png --images images -o images", status=2)


def test_n_limits_and_says_what_was_left_out(run):
    assert "left out: 1 of 3" in run("view a.record -n 2 -o out")
    assert len(os.listdir("out")) == 2
    assert "left out" not in run("view a.record -n 3 -o out")
    result = json.loads(run("view a.record -n 2 -o a.html --json"))
    assert (result["records"], result["total"]) == (2, 3)


def test_a_selection_says_what_was_left_out_of_it(run):
    assert "left out: 1 of 2" in run("view a.record --start 1 -n 1 -o a.png")
    where = ["--where", "image/filename != p0.jpg"]
    assert "all after the first 1" in run("view a.record -n 1 -o a.png", *where)
    assert "left out" not in run("view a.record --sample 2 --seed 3 -o a.png")
    assert "at most 1,000" in run("view a.record --sample 1001 -o a.png", status=2)
    for condition, message in [("image/width = 1", "no record is"), ("image/widht = 1", "/width")]:
        assert message in run("view a.record -o a.png --where", condition, status=2)


def test_sort_takes_the_worst_of_all_records(tmp_path, cli):
    def with_false_boxes(count):
        predictions = Boxes([BOX] * count, labels=[2] * count, scores=[0.9] * count)
        return sample_with(BOX, size=(80, 80), filename=f"p{count}", predictions=predictions)

    def written(*arguments, **options):
        out = tmp_path / str(len(os.listdir(tmp_path)))
        printed = cli("view", *arguments, "--sort", "errors", "-o", out, **options).stdout
        return [file.stem.split("-")[1] for file in sorted(out.iterdir())], printed

    path = tmp_path / "a.record"
    detection.write(path, map(with_false_boxes, [1, 0, 4, 2, 5, 3]))
    files, printed = written(path, "-n", 2)
    assert files == ["p5", "p4"] and "left out: 4 of 6" in printed
    with path.open("rb") as stream:
        selection = ["--start", 1, "--where", "image/filename != p4"]
        assert written("-", *selection, stdin=stream)[0] == ["p3", "p2", "p1", "p0"]
    detection.write(path, [sample_with(BOX)])
    with pytest.raises(ValueError, match="these have no predictions"):
        viz.view(path, tmp_path / "a.html", sort="errors")


def test_it_reads_standard_input(run, cli):
    with open("a.record", "rb") as records:
        printed = cli("view", "-", "-n", 2, "-o", "a.html", stdin=records).stdout
    assert "gallery of 2 records" in printed and "all after the first 2" in printed


def test_images_come_from_a_folder_and_min_score_applies(run):
    predictions = Boxes([BOX], labels=[1], scores=[0.6])
    detection.write("found.record", [Sample(filename="p.png", predictions=predictions)])
    assert "--images" in run("view found.record -o out")
    os.mkdir("images")
    assert "No image in --images" in run("view found.record --images images -o out")
    Image.new("RGB", (400, 200), GREY).save("images/p.png")
    run("view found.record --images images -o out")
    assert 0.9 < where(pixels("out/000000-p.png"), GREY).mean() < 1
    run("view found.record --images images --min-score 0.7 -o out")
    assert where(pixels("out/000000-p.png"), GREY).all()


@needs_symlinks
def test_an_image_file_that_cannot_be_opened_does_not_stop_a_view(run):
    detection.write("b.record", [Sample(filename="p.png", truth=Boxes([BOX], labels=[1]))])
    os.mkdir("images")
    os.symlink("gone.png", "images/p.png")
    assert "1 record could not be shown in full" in run("view b.record --images images -o a.png")


@pytest.mark.parametrize("output", ["out", "a.png", "a.html"])
def test_bad_records_do_not_stop_a_view(run, output):
    good = next(tfr.read("a.record"))
    changes = [
        {"image/encoded": good["image/encoded"][0][:100]},
        {"image/encoded": b"not an image"},
        {"image/object/bbox/xmin": [0.1, 0.2]},
        {"image/object/mask": b"not a mask"},
    ]
    with tfr.Writer("bad.record") as writer:
        for record in [b"\xff not an Example", *(good | change for change in changes), good]:
            writer.write(record)
    printed = run("view bad.record -o", output)
    assert "of 6 records" in printed and "5 records could not be shown in full" in printed
    assert all(f"bad.record, record {index}: " in printed for index in range(5))
    if output == "out":
        drawings = [pixels(f"out/{name}") for name in sorted(os.listdir("out"))]
        assert [where(each, ERROR_RED).any() for each in drawings] == [True] * 5 + [False]


@pytest.mark.filterwarnings("always::tfrecord_lite.CorruptRecordWarning")
def test_a_truncated_file_shows_the_records_before_the_damage(run):
    os.truncate("a.record", os.path.getsize("a.record") - 10)
    printed = run("view a.record -o a.html", status=1)
    assert "gallery of 2 records" in printed and "record 2 at byte" in printed
    assert os.path.exists("a.html")
    run("view a.record -n 2 -o a.html")
    assert "warning" in run("view a.record --skip-corrupt -o a.html")


@pytest.mark.parametrize("shape", ["70x90x3", "70,90", "(70, 90, 3)", "a,b,3"])
def test_shape_and_image_key_override_the_search(run, shape):
    image = noise(70, 90, 3)
    record = {"x": image.tobytes(), "other": encoded(noise(9, 9)), "a": 70, "b": 90}
    tfr.write("raw.record", [record])
    run("view raw.record -o out --image-key x --shape", shape)
    assert np.array_equal(pixels("out/000000.png"), image)


def test_a_shape_may_put_the_channels_first(run):
    image = noise(70, 90, 3)
    tfr.write("raw.record", [{"x": image.transpose(2, 0, 1).tobytes()}])
    run("view raw.record -o out --shape 3x70x90")
    assert np.array_equal(pixels("out/000000.png"), image)


def test_label_key_overrides_the_search(run):
    image = {"x": encoded(noise(70, 90, 3))}
    tfr.write("b.record", [image | {"label": 1, "coarse": 2}])
    run("view b.record -o out --label-key coarse --label-map map.pbtxt")
    assert pixels("out/000000.png") == viz.draw(image | {"label": 2}, label_map=LABELS)
    assert "label key 'corse'" in run("view b.record -o out --label-key corse")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("table.record -o out", 2, "Its keys are: age, x"),
        ("table.record -o out --image-key x --shape 5x5", 2, "no image of shape 5x5"),
        ("table.record -o out --shape h,w", 2, "names 'h'"),
        ("a.record -o out --image-key img", 2, "no key 'img'"),
        ("empty.record -o out.html", 2, "no records"),
        ("text.record -o out.html", 1, "not parse as an Example"),
        ("map.pbtxt -o out.png", 1, "not a TFRecord file"),
        ("a.record -o out.pdf", 2, "Name a .html file"),
        ("a.record -o out.png -n 0", 2, "at least 1"),
        ("a.record -o out.png -n 1001", 2, "at most 1,000"),
        ("a.record -o out --shape 28", 2, "two or three sizes"),
        ("a.record -o out --shape 0x28", 2, "two or three sizes"),
        ("a.record -o out --min-score nan", 2, "expected a number"),
        ("a.record -o out --images nowhere", 2, "must be a folder"),
    ],
)
def test_what_cannot_be_shown_is_explained_and_leaves_nothing(run, line, status, message):
    tfr.write("table.record", [{"age": 3, "x": [0.5] * 24}])
    tfr.write("empty.record", [])
    tfr.write("text.record", [b"\xff plain bytes"])
    before = os.listdir()
    assert message in run("view " + line, status=status)
    assert os.listdir() == before


@pytest.fixture
def inference_output(run):
    predictions = Boxes([BOX, (0, 0, 1, np.nan)], labels=[2, 7], scores=[0.7, 0.2])
    samples = [Sample(filename="a.jpg", predictions=predictions), Sample(predictions=Boxes())]
    detection.write("found.record", samples)


@pytest.mark.usefixtures("inference_output")
def test_head_prints_a_table_of_detections(run):
    command = "head found.record --detections --label-map map.pbtxt"
    assert [line.split() for line in run(command).splitlines()] == [
        ["image", "class", "score", "xmin", "ymin", "xmax", "ymax"],
        ["a.jpg", "dog", "0.700", "0.250", "0.400", "0.750", "0.900"],
        ["a.jpg", "7", "0.200", "0.000", "0.000", "1.000", "nan"],
        ["record", "1", "(none)"],
    ]
    first, second = json.loads(run(command + " --min-score 0.7 --json"))["records"]
    (found,) = first["detections"]
    assert (first["image"], found["class"], found["label"]) == ("a.jpg", "dog", 2)
    assert found["box"] == pytest.approx(BOX) and second["detections"] == []
    assert "more records" in run(command + " -n 1")


def test_head_says_when_there_are_no_detections_to_print(run):
    assert "not inference output" in run("head a.record --detections", status=2)
    assert "need --detections" in run("head a.record --min-score 0.5", status=2)


@pytest.mark.parametrize(
    ("source", "label_map"),
    [
        ("raccoon/test.record", "raccoon/label_map.pbtxt"),
        ("roboflow-chess/pieces.tfrecord", "roboflow-chess/pieces_label_map.pbtxt"),
        ("tfmodels-pets-repaired/*", "tfmodels-label-maps/pet_label_map.pbtxt"),
        ("tfmodels-deeplab-voc/*", None),
        ("tfx-cifar10/*", None),
        ("tfx-mnist/*", None),
        ("fashion-mnist-tensor/*-[0-9]*-of-*", None),
        ("tfrecorder/*", None),
        ("octo-bridge-rlds/*train*", None),
    ],
)
def test_real_files_show_their_images_without_errors(run, corpus, source, label_map):
    labelled = ["--label-map", corpus / label_map] if label_map else []
    result = json.loads(run("view -n 6 -o a.png --json", corpus / source, *labelled))
    assert result["records"] > 1 and result["with_problems"] == result["without_pixels"] == 0
    assert where(pixels("a.png"), ERROR_RED).sum() < 50


def test_the_function_writes_what_the_command_writes(run, tmp_path):
    result = viz.view(tmp_path / "a.record", tmp_path / "new/a.png", label_map=LABELS, limit=3)
    run("view a.record --label-map map.pbtxt -o b.png")
    assert pixels("new/a.png") == pixels("b.png")
    assert (result.kind, result.records, result.total) == ("contact sheet", 3, 3)
    assert not result.has_more and result.damage is None
    assert viz.view("a.record", "a.html", limit=2).has_more


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("output", ["out", "a.png", "a.html"])
def test_the_function_raises_at_damage_unless_told_to_stop(output):
    os.truncate("a.record", os.path.getsize("a.record") - 10)
    with pytest.raises(tfr.TruncatedRecordError):
        viz.view("a.record", output)
    assert sorted(os.listdir()) == ["a.record", "map.pbtxt"]
    result = viz.view("a.record", output, on_corrupt="stop")
    assert (result.records, result.damage.index) == (2, 2) and os.path.exists(output)


@pytest.mark.usefixtures("run")
def test_the_function_names_python_arguments_and_its_advice_works():
    tfr.write("raw.record", [{"x": [0.5] * 24 * 30}])
    with pytest.raises(ValueError, match=r"image_key=.*shape='28x28'"):
        viz.view("raw.record", "out")
    for shape in ["24x30", (24, 30), np.array([24, 30])]:
        assert viz.view("raw.record", "out", image_key="x", shape=shape).with_problems == 0
    with pytest.raises(ValueError, match="shape= takes two or three sizes"):
        viz.view("raw.record", "out", shape=(24, -1))


@pytest.mark.extras
@pytest.mark.usefixtures("run")
def test_source_label_map_and_output_may_be_urls():
    import fsspec

    memory = fsspec.filesystem("memory")
    for name in ("a.record", "map.pbtxt"):
        memory.put(name, f"/viewing/{name}")
    source, output = "memory://viewing/a.record", "memory://viewing/a.png"
    viz.view(source, output, label_map="memory://viewing/map.pbtxt", storage_options={})
    with memory.open("/viewing/a.png") as sheet:
        assert pixels(sheet) == viz.grid(detection.read("a.record", label_map=LABELS))
    memory.rm("/viewing", recursive=True)


def test_the_type_hints_resolve():
    assert get_type_hints(viz.draw)["return"] is get_type_hints(viz.grid)["return"] is Image.Image
    assert get_type_hints(viz.view)["return"] is viz.ViewResult
    assert get_type_hints(viz.serve)["return"] is viz.GalleryServer
