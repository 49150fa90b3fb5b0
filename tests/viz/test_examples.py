from pathlib import Path

import pytest

from tfrecord_lite import detection

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def run(python):
    def printed_by(script, *arguments):
        result = python(EXAMPLES / script, *arguments)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return printed_by


@pytest.fixture(scope="module")
def demo(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    run("demo.py", folder)  # People run it twice.
    return folder, run("demo.py", folder)


def test_the_demo_shows_and_catches_its_mistake(demo):
    folder, printed = demo
    assert "label-text-mismatch" in printed.split("tfrecord-lite check")[1]
    assert ", but id " in (folder / "gallery.html").read_text(encoding="utf-8")


def test_the_demo_fixes_its_mistake_and_scores_the_detections(demo):
    folder, printed = demo
    train, faulty, fixed = (
        [sample.truth.labels.tolist() for sample in detection.read(folder / f"{name}.record")]
        for name in ("train", "faulty", "fixed")
    )
    assert fixed == train != faulty
    result = detection.evaluate(folder / "detections.record")
    assert 0.3 < result.map < 0.9 and f"mAP  {result.map:.3f}" in printed


def test_the_generated_data_is_clean_and_the_same_at_every_run(demo, run):
    folder, _ = demo
    before = (folder / "train.record").read_bytes()
    run("shapes.py", folder)
    assert (folder / "train.record").read_bytes() == before
    files = [folder / f"{name}.record" for name in ("train", "val", "detections")]
    assert detection.check(files, label_map=folder / "label_map.pbtxt") == []


def test_check_boxes_finds_and_draws_the_record_at_fault(demo, run, tmp_path):
    folder, _ = demo
    sheet = tmp_path / "boxes.png"
    printed = run("check_boxes.py", folder / "faulty.record", folder / "label_map.pbtxt", sheet)
    assert "record 2, box 0" in printed and "Findings: 1" in printed and sheet.exists()


def test_read_detections_prints_and_draws_the_predictions(demo, run, tmp_path):
    folder, _ = demo
    inputs = [folder / name for name in ("detections.record", "label_map.pbtxt", "images")]
    lines = run("read_detections.py", *inputs, tmp_path).splitlines()
    strong = sum((sample.predictions.scores >= 0.5).sum() for sample in detection.read(inputs[0]))
    assert len(lines) == strong > 0 and len(list(tmp_path.glob("*.png"))) == 12
