"""Write a small detection dataset: landscapes made of simple shapes, the same at every run.

    python examples/shapes.py FOLDER

FOLDER gets train.record, val.record and label_map.pbtxt. It also gets detections.record, the
output of inference on val.record without the pixels, and images/, which holds those images.
The predictions are made up: the true boxes, jittered, with a few misses and false positives.
"""

import argparse
import io
import math
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from tfrecord_lite import detection

LABELS = {1: "house", 2: "tree", 3: "balloon", 4: "cloud"}
WIDTH, HEIGHT = 480, 320
# Pillow's polygons have jagged edges, so everything is painted larger and then reduced.
OVERSAMPLING = 3
# The top of the sky, the horizon, the farthest hill and the nearest.
SEASONS = [
    ("#5aa9e6", "#dff3fb", "#9ccfb0", "#5d9e63"),
    ("#6d5fb0", "#ffc9a3", "#b98aa5", "#64608f"),
    ("#7fc4d8", "#fff1d0", "#e6c98a", "#c39a4e"),
    ("#16244d", "#5a6fae", "#44588f", "#27485c"),
    ("#8fb4dc", "#f4eef5", "#c6d6ea", "#f2f6fb"),
]
COLOURS = ["#e4572e", "#f2a541", "#d1467b", "#2e86ab", "#7a5cc4"]


def oval(left, top, right, bottom):
    angles = [math.tau * step / 48 for step in range(48)]
    x, y = (left + right) / 2, (top + bottom) / 2
    return [(x + (right - x) * math.cos(t), y + (bottom - y) * math.sin(t)) for t in angles]


def rectangle(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def parts_of(name, rng):
    """(colour, polygon) pairs that fill the unit square, so that an object's box is exact."""
    colour = rng.choice(COLOURS)
    if name == "house":
        return [
            ("#fdf3e1", rectangle(0.1, 0.44, 0.9, 1)),
            ("#8a5a44", rectangle(0.68, 0.08, 0.79, 0.4)),
            (colour, [(0, 0.48), (0.5, 0), (1, 0.48)]),
            ("#8a5a44", rectangle(0.22, 0.63, 0.42, 1)),
            ("#ffd166", rectangle(0.56, 0.62, 0.78, 0.83)),
        ]
    if name == "tree":
        tiers = [("#1f5f46", 0, 0.84), ("#27745a", 0.1, 0.6), ("#33896a", 0.22, 0.36)]
        return [("#6b4636", rectangle(0.42, 0.8, 0.58, 1))] + [
            (green, [(x, y), (0.5, max(y - 0.5, 0)), (1 - x, y)]) for green, x, y in tiers
        ]
    if name == "balloon":
        return [
            ("#6b4636", rectangle(0.39, 0.88, 0.61, 1)),
            ("#6b4636", rectangle(0.39, 0.8, 0.41, 0.9)),
            ("#6b4636", rectangle(0.59, 0.8, 0.61, 0.9)),
            (colour, [(0.09, 0.55), (0.91, 0.55), (0.62, 0.82), (0.38, 0.82)]),
            (colour, oval(0, 0, 1, 0.7)),
            ("#fdf3e1", oval(0.2, 0, 0.8, 0.8)),
            (colour, oval(0.38, 0, 0.62, 0.82)),
        ]
    puffs = [(0, 0.42, 0.32, 1), (0.2, 0, 0.64, 0.9), (0.5, 0.2, 0.84, 0.9), (0.7, 0.46, 1, 1)]
    return [
        ("#ffffff", shape) for shape in [rectangle(0.16, 0.6, 0.85, 1), *(oval(*p) for p in puffs)]
    ]


def random_box(name, rng):
    """A box in pixels: on the ground for houses and trees, else in the sky."""
    aspect = {"house": 1.1, "tree": 0.62, "balloon": 0.72, "cloud": 2.1}[name]
    height = rng.randint(30, 54) if name == "cloud" else rng.randint(68, 118)
    width = round(height * aspect)
    left = rng.randint(8, WIDTH - width - 8)
    top = rng.randint(256, 308) - height if name in ("house", "tree") else rng.randint(24, 72)
    return left, top, left + width, top + height


def are_apart(a, b, gap=14):
    return a[0] > b[2] + gap or b[0] > a[2] + gap or a[1] > b[3] + gap or b[1] > a[3] + gap


def landscape(rng):
    """A JPEG, with the labels and the pixel boxes of what is in it."""
    sky, horizon, far, near = rng.choice(SEASONS)
    gradient = Image.linear_gradient("L").resize((1, HEIGHT * OVERSAMPLING))
    column = ImageOps.colorize(gradient, sky, horizon, whitepoint=170)
    image = column.resize((WIDTH * OVERSAMPLING, column.height), Image.Resampling.NEAREST)

    def fill(colour, points):
        scaled = [(x * OVERSAMPLING, y * OVERSAMPLING) for x, y in points]
        ImageDraw.Draw(image).polygon(scaled, colour)

    for colour, level, amplitude in ((far, 196, 22), (near, 238, 12)):
        phase, length = rng.uniform(0, math.tau), rng.uniform(55, 110)
        ridge = [
            (x, level + amplitude * math.sin(phase + x / length)) for x in range(0, WIDTH + 1, 4)
        ]
        fill(colour, [*ridge, (WIDTH, HEIGHT), (0, HEIGHT)])

    labels, boxes = [], []
    for label in rng.choices(list(LABELS), [3, 4, 2, 2], k=rng.randint(7, 11)):
        left, top, right, bottom = box = random_box(LABELS[label], rng)
        if all(are_apart(box, other) for other in boxes):
            labels.append(label)
            boxes.append(box)
            for colour, points in parts_of(LABELS[label], rng):
                width, height = right - left, bottom - top
                fill(colour, [(left + x * width, top + y * height) for x, y in points])
    encoded = io.BytesIO()
    image.reduce(OVERSAMPLING).save(encoded, "jpeg", quality=88)
    return encoded.getvalue(), labels, boxes


def predictions_for(labels, boxes, rng):
    found = [
        (rng.uniform(0.55, 0.99), label, [edge + rng.uniform(-7, 7) for edge in box])
        for label, box in zip(labels, boxes, strict=True)
        if rng.random() < 0.9
    ]
    for label in rng.choices(list(LABELS), k=3):
        found.append((0.6 * rng.random() ** 2, label, random_box(LABELS[label], rng)))
    scores, labels, boxes = zip(*sorted(found, reverse=True), strict=True)
    return detection.Boxes.from_pixels(boxes, WIDTH, HEIGHT, labels=labels, scores=scores)


def write_dataset(folder, seed=0):
    folder = Path(folder)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    label_map = detection.LabelMap(LABELS)
    label_map.save(folder / "label_map.pbtxt")
    rng = random.Random(seed)
    files = {"train": [], "val": [], "detections": []}
    for split, count in (("train", 36), ("val", 12)):
        for number in range(count):
            encoded, labels, boxes = landscape(rng)
            known = {
                "filename": f"{split}-{number:03}.jpg",
                "truth": detection.Boxes.from_pixels(boxes, WIDTH, HEIGHT, labels=labels),
            }
            files[split].append(detection.Sample(image=encoded, **known))
            if split == "val":
                (folder / "images" / known["filename"]).write_bytes(encoded)
                predictions = predictions_for(labels, boxes, rng)
                files["detections"].append(
                    detection.Sample(width=WIDTH, height=HEIGHT, predictions=predictions, **known)
                )
    for name, samples in files.items():
        detection.write(folder / f"{name}.record", samples, label_map=label_map)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    write_dataset(arguments.folder, arguments.seed)
    print(
        f"Wrote train.record, val.record, detections.record and a label map to {arguments.folder}"
    )
