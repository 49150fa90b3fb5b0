"""TFDS folders: the declared box format, and labels that count from 0."""

import json
import pickle

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.detection.records import image_bytes
from tfrecord_lite import detection, viz

# In an image of 96x48.
BOX = [0.125, 0.5, 0.25, 0.75]
STORED = {
    "REL_YXYX": [0.5, 0.125, 0.75, 0.25],
    "REL_XYXY": BOX,
    "YXYX": [24, 12, 36, 24],
    "XYXY": [12, 24, 24, 36],
    "XYWH": [12, 24, 12, 12],
}
PETS = {1: "cat", 2: "dog"}


def node(name, member, content):
    return {"pythonClassName": f"tensorflow_datasets.core.features.{name}", member: content}


def folder(path, box_format):
    path.mkdir(exist_ok=True)
    box = node("BBoxFeature", "boundingBox", {"bboxFormat": box_format})
    members = node("FeaturesDict", "featuresDict", {"features": {"bbox": box}})
    objects = node("Sequence", "sequence", {"feature": members, "length": "-1"})
    top = node("FeaturesDict", "featuresDict", {"features": {"objects": objects}})
    (path / "features.json").write_text(json.dumps(top))
    stored = np.float32(STORED.get(box_format, BOX))
    record = {"image": image_bytes(), "objects/bbox": stored, "objects/label": [0]}
    tfr.write(path / "d.tfrecord", [record])
    return path


@pytest.mark.parametrize("box_format", STORED)
def test_the_declared_format_is_read_and_kept(tmp_path, box_format):
    source = folder(tmp_path / "d", box_format)
    other = detection.Dataset(folder(tmp_path / "other", "REL_YXYX"))
    dataset = pickle.loads(pickle.dumps(other + detection.Dataset(source)))
    for sample in (*detection.read(source), *dataset):
        assert sample.truth.xyxyn.tolist() == [BOX]
    assert detection.stats(source).box_aspect_ratios["0.8 to 1.25"] == 1

    sample = next(detection.read(source))
    detection.write(tmp_path / "copy", [sample, sample.resize((96, 192))])
    assert [each.truth.xyxyn.tolist() for each in detection.read(tmp_path / "copy")] == [[BOX]] * 2
    same, doubled = (record["objects/bbox"] for record in tfr.read(tmp_path / "copy"))
    assert same.tolist() == STORED[box_format]
    assert doubled.tolist() == (same * (1 if "REL" in box_format else 2)).tolist()


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(tfr.DecodeError, match="bboxFormat"):
        next(detection.read(folder(tmp_path, "")))
    (tmp_path / "features.json").write_text("{")
    with pytest.raises(tfr.DecodeError, match=r"features\.json.*Restore"):
        next(detection.read(tmp_path))


@pytest.mark.parametrize("label_map", [PETS, {0: "background"} | PETS, {0: "cat", 1: "dog"}])
def test_the_first_class_has_the_first_name(tmp_path, label_map):
    source = folder(tmp_path / "d", "REL_YXYX")
    sample = next(detection.read(source, label_map=label_map))
    assert (sample.truth.labels.tolist(), sample.truth.names) == ([0], ["cat"])
    classes = detection.stats(source, label_map).classes
    assert {name: each.boxes for name, each in classes.items()} == {"cat": 1, "dog": 0}
    expected = next(detection.read(source, label_map={0: "cat"}))
    assert viz.draw(sample).tobytes() == viz.draw(expected).tobytes()
    detection.write(tmp_path / "copy", [sample])
    copied = next(detection.read(tmp_path / "copy")).truth
    assert (copied.labels.tolist(), copied.names) == ([1], ["cat"])


def test_check_follows_the_declared_format(tmp_path):
    assert detection.check(folder(tmp_path / "pixels", "XYWH")) == []
    (finding,) = detection.check(folder(tmp_path / "unknown", "POLAR"))
    assert (finding.severity, "bboxFormat" in finding.message) == ("error", True)
