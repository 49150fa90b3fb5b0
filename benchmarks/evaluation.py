"""`evaluate` from a record file, against pycocotools alone from JSON files of the same boxes."""

from __future__ import annotations

import contextlib
import io
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tfrecord_lite import detection
from tfrecord_lite.detection.metrics.coco import CocoScores

IMAGES, PREDICTIONS, CLASSES = 5_000, 100, 80
WIDTH, HEIGHT = 640, 480
# COCO's validation set has about seven objects per image, of about three classes.
MAX_OBJECTS, CLASSES_PER_IMAGE = 14, 3
MAX_ROUNDS = 3


def rows(data: Path, rounds: int) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory(dir=data) as name:
        folder = Path(name)
        write_inputs(folder, IMAGES)
        # pycocotools takes over a minute, so it runs once.
        theirs, expected = timed(with_pycocotools, folder)
        runs = [timed(with_evaluate, folder) for _ in range(min(rounds, MAX_ROUNDS))]
    for _, numbers in runs:
        if not np.allclose(numbers, expected, rtol=0, atol=1e-9):
            raise SystemExit(f"evaluate gives {numbers}, but pycocotools gives {expected}")
    ours = statistics.median(seconds for seconds, _ in runs)
    size = f"{IMAGES:,} images with {PREDICTIONS} predictions each"
    yield [f"pycocotools alone on {size}, from JSON", f"{theirs:.1f} s"]
    ratio = f"{theirs / ours:.1f} times as fast"
    yield ["`evaluate` on the same, from records", f"{ours:.1f} s, {ratio}"]


def timed(job: Callable[[Path], list[float]], folder: Path) -> tuple[float, list[float]]:
    start = time.perf_counter()
    numbers = job(folder)
    return time.perf_counter() - start, numbers


def with_evaluate(folder: Path) -> list[float]:
    result = detection.evaluate(folder / "detections.record")
    return [getattr(result, name) for name in CocoScores._fields]


def with_pycocotools(folder: Path) -> list[float]:
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(str(folder / "annotations.json"))
        evaluation = COCOeval(truth, truth.loadRes(str(folder / "results.json")), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats.tolist()


def write_inputs(folder: Path, images: int) -> None:
    """The records all hold one JPEG, which `evaluate` has to read past."""
    rng = np.random.default_rng(0)
    jpeg = io.BytesIO()
    noise = Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8))
    noise.resize((WIDTH, HEIGHT)).save(jpeg, "jpeg")
    annotations, results, samples = [], [], []
    for image_id in range(images):
        boxes, labels = random_truth(rng)
        guesses, guessed_labels, scores = random_predictions(rng, boxes, labels)
        for box, label in zip(boxes.tolist(), labels.tolist(), strict=True):
            known = {"id": len(annotations) + 1, "area": box[2] * box[3], "iscrowd": 0}
            annotations.append({"image_id": image_id, "category_id": label, "bbox": box} | known)
        columns = (guesses.tolist(), guessed_labels.tolist(), scores.tolist())
        for box, label, score in zip(*columns, strict=True):
            results.append(
                {"image_id": image_id, "category_id": label, "bbox": box, "score": score}
            )
        samples.append(
            detection.Sample(
                jpeg.getvalue(),
                source_id=str(image_id),
                truth=as_boxes(boxes, labels),
                predictions=as_boxes(guesses, guessed_labels, scores),
            )
        )
    dataset = {
        "info": {},
        "images": [{"id": image_id} for image_id in range(images)],
        "categories": [{"id": label} for label in range(1, CLASSES + 1)],
        "annotations": annotations,
    }
    (folder / "annotations.json").write_text(json.dumps(dataset))
    (folder / "results.json").write_text(json.dumps(results))
    detection.write(folder / "detections.record", samples)


def random_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    """x, y, width and height, to a hundredth of a pixel as in COCO's files."""
    sizes = np.exp(rng.uniform(np.log(8), np.log(300), (count, 2)))
    return np.hstack([rng.random((count, 2)) * ([WIDTH, HEIGHT] - sizes), sizes]).round(2)


def random_truth(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    count = rng.integers(1, MAX_OBJECTS + 1)
    classes = rng.integers(1, CLASSES + 1, CLASSES_PER_IMAGE)
    return random_boxes(rng, count), rng.choice(classes, count)


def random_predictions(
    rng: np.random.Generator, boxes: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Half are near true boxes, mostly with their class. The others are anywhere, scored low."""
    half = PREDICTIONS // 2
    chosen = rng.integers(0, len(boxes), half)
    errors = rng.uniform(-1, 1, (half, 4)) * rng.uniform(0, 0.4, (half, 1))
    near = (boxes[chosen] + errors * boxes[chosen][:, [2, 3, 2, 3]]).round(2)
    guessed = rng.integers(1, CLASSES + 1, PREDICTIONS)
    guessed[:half] = np.where(rng.random(half) < 0.7, labels[chosen], guessed[:half])
    scores = np.concatenate([(1 - abs(errors).max(axis=1)) ** 8, 0.2 * rng.random(half)])
    return np.vstack([near, random_boxes(rng, half)]), guessed, scores.round(5)


def as_boxes(
    xywh: np.ndarray, labels: np.ndarray, scores: np.ndarray | None = None
) -> detection.Boxes:
    corners = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
    return detection.Boxes.from_pixels(corners, WIDTH, HEIGHT, labels=labels, scores=scores)
