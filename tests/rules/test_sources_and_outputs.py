"""Every function finds the same entries in a source, and takes the same outputs for folders."""

import os
from functools import partial
from pathlib import Path

import pytest

import tfrecord_lite as tfr
from tests.detection.annotations.support import image, write_files
from tfrecord_lite import detection, viz
from tfrecord_lite.interop import jsonl, tensorboard
from tfrecord_lite.protos.event_pb2 import Event

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FORMS = {"list": list, "tuple": tuple, "set": set, "generator": iter, "nested": lambda e: [[e]]}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
fix = partial(detection.fix, clip=True)


@pytest.fixture(autouse=True)
def _at_home_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))


def samples(path, *names):
    Path(path).parent.mkdir(exist_ok=True)
    detection.write(path, [detection.Sample(image(name), filename=name) for name in names])
    return path


@each_form
@pytest.mark.parametrize("write", [tfr.copy, tfr.repair, fix])
def test_an_output_inside_a_source_folder_is_refused(write, form):
    samples("a/x.record", "1.jpg")
    samples("b/y.record", "2.jpg")
    with pytest.raises(ValueError, match="inside the source folder"):
        write(form(["a", "b"]), "b/out.record")
    assert os.listdir("b") == ["y.record"]


@each_form
def test_folders_of_tables_keep_their_order_and_partitions(form):
    write_files("d", {"year=1/x.jsonl": {"n": 1}, "year=2/x.jsonl": {"n": 2}})
    jsonl.pack(form(["d/year=1", "d/year=2"]), "out")
    rows = tfr.read("out", {"n": int, "year": int})
    assert [(row["n"], row["year"]) for row in rows] == [(1, 1), (2, 2)]


@each_form
def test_log_folders_keep_their_order(form):
    runs = [f"run{number}" for number in range(6)]
    for run in runs:
        os.mkdir(run)
        tfr.write(f"{run}/events.out.tfevents.1", [Event(step=1)])
    assert [*tensorboard.find_event_files(form(runs), None).values()] == runs


@pytest.mark.parametrize("form", [list, iter])
@pytest.mark.parametrize("read", [tfr.count, detection.stats])
def test_views_follow_each_other(read, form):
    dataset = tfr.Dataset(samples("a", "1.jpg", "2.jpg", "3.jpg"))
    result = read(form([dataset[:1], dataset[2:]]))
    assert getattr(result, "records", result) == 2


@pytest.mark.parametrize("read", [tfr.count, detection.stats, lambda s: jsonl.pack(s, "out")])
def test_a_used_generator_is_named_as_the_cause(read):
    with pytest.raises(FileNotFoundError, match="generator can be read only once"):
        read(iter([]))


def _pack(output):
    write_files("d", {"cat/1.jpg": None, "dog/2.jpg": None})
    detection.pack("folders", "d", output)


WRITERS = {
    "copy": lambda output: tfr.copy(samples("a", "1.jpg", "2.jpg"), output, splits="data=1"),
    "fix": lambda output: fix(samples("a", "1.jpg", "2.jpg"), output),
    "pack": _pack,
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("spelling", ["out", "out/", "~/out", "URL"])
def test_an_existing_folder_receives_the_files(writer, spelling, tmp_path):
    os.mkdir("out")
    WRITERS[writer]((tmp_path / "out").as_uri() if spelling == "URL" else spelling)
    assert tfr.count("out") == 2


def test_view_writes_a_folder_below_the_home_folder():
    viz.view(samples("a", "1.jpg"), "~/out/")
    assert sorted(os.listdir()) == ["a", "out"]


@pytest.mark.parametrize(
    "write",
    [
        lambda **options: viz.view("a", "images/1.jpg", **options),
        lambda **options: detection.unpack("images", "a", "images", **options),
    ],
)
def test_images_below_the_home_folder_are_not_overwritten(write):
    write_files("images", {"1.jpg": None})
    detection.write("a", [detection.Sample(None, filename="1.jpg", width=100, height=50)])
    with pytest.raises(ValueError, match="would overwrite"):
        write(images="~/images", overwrite=True)
