"""Boxes in pixels, to store as records and to give to pycocotools without the code under test."""

import contextlib
import io
import json
from dataclasses import dataclass, field

import numpy as np

import tfrecord_lite as tfr
from tests.detection.records import corners

LABELS = {1: "cat", 2: "dog", 3: "owl"}


@dataclass
class Scene:
    """Boxes are dicts as in COCO's files, made by `true` and `found`."""

    id: int | str
    truth: list = field(default_factory=list)
    predictions: list = field(default_factory=list)
    width: int = 641
    height: int = 427


def true(label, bbox, area=None, crowd=0):
    area = bbox[2] * bbox[3] if area is None else area
    return {"category_id": label, "bbox": bbox, "area": area, "iscrowd": crowd}


def found(label, bbox, score=0.9):
    return {"category_id": label, "bbox": bbox, "score": score}


def random_scenes(seed, count=25, labels=(1, 2, 3), ids=None):
    """Coarse coordinates and scores, so that ties and exact thresholds are common."""
    rng = np.random.default_rng(seed)

    def box():
        size = rng.choice([8, 16, 32, 48.5, 96, 128], 2)
        return [*(rng.integers(2, 12, 2) * 8.0).tolist(), *size.tolist()]

    def label():
        return int(rng.choice(labels))

    scenes = []
    for image_id in ids or rng.permutation(count).tolist():
        scene = Scene(image_id, width=int(rng.integers(300, 700)))
        for _ in range(rng.integers(0, 7)):
            bbox = box()
            area = bbox[2] * bbox[3] * float(rng.choice([1, 0.5]))
            scene.truth.append(true(label(), bbox, area, int(rng.random() < 0.15)))
        guesses = [(label(), box()) for _ in range(rng.integers(0, 5))]
        for each in scene.truth * 2:
            if rng.random() < 0.6:
                bbox = (each["bbox"] + rng.choice([0, 0, 0, 2, 4, 8], 4)).tolist()
                guesses.append((each["category_id"] if rng.random() < 0.8 else label(), bbox))
        if rng.random() < 0.85:
            scene.predictions = [found(*each, int(rng.integers(1, 11)) / 10) for each in guesses]
        scenes.append(scene)
    return scenes


def _lists(scene, boxes, prefix, label, text, names):
    xywh = np.array([box["bbox"] for box in boxes], float).reshape(-1, 4)
    xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
    labels = [box["category_id"] for box in boxes]
    values = corners(xyxy / ([scene.width, scene.height] * 2), prefix)
    values[prefix + label] = np.array(labels, np.int64)
    if names:
        values[prefix + text] = tfr.BytesList(names[each].encode() for each in labels)
    return values


def record(scene, names=LABELS, predicted_names=None, without=()):
    """`without` has the beginnings of the keys to leave out."""
    values = {
        "image/source_id": str(scene.id),
        "image/filename": f"image-{scene.id}.jpg",
        "image/width": scene.width,
        "image/height": scene.height,
        **_lists(scene, scene.truth, "image/object/", "class/label", "class/text", names),
        "image/object/area": np.array([box["area"] for box in scene.truth], np.float32),
        "image/object/is_crowd": np.array([box["iscrowd"] for box in scene.truth], np.int64),
        **_lists(scene, scene.predictions, "image/detection/", "label", "text", predicted_names),
        "image/detection/score": np.array([box["score"] for box in scene.predictions], np.float32),
    }
    return {key: value for key, value in values.items() if not key.startswith(without)}


def write(path, scenes, changes=None, **options):
    tfr.write(path, (tfr.encode(record(scene, **options) | (changes or {})) for scene in scenes))
    return path


def results_of(scenes):
    return [{"image_id": scene.id, **box} for scene in scenes for box in scene.predictions]


def write_results(path, scenes):
    path.write_text(json.dumps(results_of(scenes)))
    return path


def pycocotools_on(scenes):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    boxes = [{"image_id": scene.id, **box} for scene in scenes for box in scene.truth]
    results = results_of(scenes)
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": scene.id} for scene in scenes],
        "categories": [{"id": each} for each in {box["category_id"] for box in boxes + results}],
        "annotations": [{"id": number, **box} for number, box in enumerate(boxes, 1)],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        run = COCOeval(truth, truth.loadRes(results), "bbox")
        run.evaluate()
        run.accumulate()
        run.summarize()
    return run
