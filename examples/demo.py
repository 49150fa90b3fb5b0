"""A tour: write a dataset and read it, see a planted mistake, fix it, and score a model.

python examples/demo.py FOLDER
"""

import argparse
from collections import Counter
from pathlib import Path

from shapes import write_dataset

import tfrecord_lite as tfr
from tfrecord_lite import detection
from tfrecord_lite.cli.main import main as run_command

FAULTY_RECORD = 2


def step(title):
    print(f"\n== {title}\n", flush=True)


def command(*arguments, status=0):
    """Does what typing the command would do, without starting Python again."""
    words = [str(argument) for argument in arguments]
    print("$ tfrecord-lite", *(f'"{word}"' if " " in word else word for word in words), flush=True)
    if (found := run_command(words)) != status:
        raise SystemExit(f"That should have exited with {status}, not {found}.")


def with_a_wrong_label(samples, label_map):
    """One box gets the next class's number but keeps its text, as after editing a label map."""
    for sample in samples:
        if sample.index == FAULTY_RECORD:
            labels = sample.truth.labels
            labels[0] = labels[0] % len(label_map) + 1
            print(f"In {sample.filename}, a {sample.truth.names[0]} now has label {labels[0]}.")
        yield sample


def main(folder):
    train, faulty = folder / "train.record", folder / "faulty.record"
    label_map, gallery = folder / "label_map.pbtxt", folder / "gallery.html"
    detections, detections_gallery = folder / "detections.record", folder / "detections.html"
    fixed = folder / "fixed.record"
    labelled = ("--label-map", label_map)

    step("1. Write a small detection dataset")
    write_dataset(folder)
    print(f"{train} has {tfr.count(train)} records.")

    step("2. See what a file holds")
    command("describe", train)

    step("3. Read it back")
    schema = {"image/encoded": tfr.Image(), "image/object/class/text": list[str]}
    classes = Counter()
    for record in tfr.read(train, schema):
        classes.update(record["image/object/class/text"])
    print(f"Images of shape {record['image/encoded'].shape}, holding {dict(classes)}")

    step("4. Count its classes and sizes")
    command("stats", train, folder / "val.record", *labelled)

    step("5. Plant a mistake")
    samples = with_a_wrong_label(detection.read(train), detection.LabelMap.load(label_map))
    detection.write(faulty, samples)

    step("6. See it with view and check")
    command("view", faulty, *labelled, "-o", gallery)
    command("check", faulty, *labelled, status=1)

    step("7. Fix it")
    command("fix", faulty, "-o", fixed, *labelled, "--relabel", "--overwrite")
    command("check", fixed, *labelled)

    step("8. Look at a model's detections")
    command("head", detections, "--detections", "--min-score", 0.5, "-n", 2, *labelled)
    command("view", detections, "--images", folder / "images", *labelled, "-o", detections_gallery)

    step("9. Score them")
    command("evaluate", detections, *labelled, "--worst", 3)

    print(f"\nThe mistake is the red label in #{FAULTY_RECORD} of {gallery.resolve().as_uri()}")
    print(f"The detections are in {detections_gallery.resolve().as_uri()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
