"""Small datasets, and reading back what was packed."""

import io
import json
import os
import warnings
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tfrecord_lite import detection

BOX_FORMATS = ("coco", "voc", "yolo", "csv")
BOX = [0.1234, 0.2345, 0.777, 1]
HEADINGS = "filename,width,height,class,xmin,ymin,xmax,ymax"


def image(name="a.jpg", size=(100, 50), *, kind=None, orientation=None):
    """Each name gives other bytes."""
    pixels = np.random.default_rng(zlib.crc32(str(name).encode())).integers(0, 256, (4, 4, 3))
    exif = Image.Exif()
    exif[274] = orientation or 1
    data = io.BytesIO()
    kind = kind or ("png" if str(name).endswith(".png") else "jpeg")
    Image.fromarray(pixels.astype(np.uint8)).resize(size).save(data, kind, exif=exif.tobytes())
    return data.getvalue()


def write_files(root, files):
    """Text, bytes, a dict for JSON, or None for an image of 100x50."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        content = image(name) if content is None else content
        content = json.dumps(content) if isinstance(content, dict | list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(root)


def coco(images, names=("cat", "dog")):
    """From file name to objects, each a class, a bbox and perhaps more keys."""
    annotations = [
        {"image_id": number, "category_id": 1 + names.index(name), "bbox": bbox, **dict(*more)}
        for number, objects in enumerate(images.values())
        for name, bbox, *more in objects
    ]
    return {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(images)],
        "annotations": [{"id": n, **each} for n, each in enumerate(annotations, 1)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names, 1)],
    }


def voc(*objects, head=""):
    """Each object is a class, four corners and perhaps more XML."""
    parts = (
        f"<object><name>{name}</name>{''.join(more)}<bndbox><xmin>{a}</xmin><ymin>{b}</ymin>"
        f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
        for name, a, b, c, d, *more in objects
    )
    return f"<annotation>{head}{''.join(parts)}</annotation>"


def boxes_of(samples):
    return {
        sample.filename: [
            (name, *(round(value, 2) for value in corners))
            for name, corners in zip(
                sample.truth.names,
                sample.truth.in_pixels(sample.width, sample.height).tolist(),
                strict=True,
            )
        ]
        for sample in samples
    }


def sample(filename, *classes, data=None, **lists):
    """A sample with one box for each class, which is an id and a name."""
    labels, names = zip(*classes, strict=True) if classes else ((), ())
    boxes = detection.Boxes([BOX] * len(classes), labels=labels, names=names, **lists)
    return detection.Sample(data or image(filename, (333, 217)), truth=boxes, filename=filename)


@contextmanager
def warns(*texts):
    """There must be exactly one warning for each text, and no other."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    messages = [
        str(each.message).replace(os.sep, "/") for each in caught if each.category is UserWarning
    ]
    counts = [sum(text in message for message in messages) for text in texts]
    assert (counts, len(messages)) == ([1] * len(texts), len(texts)), messages


def pack(format, input, **options):
    """What is packed must pass `check`."""
    report = detection.pack(format, input, "out/data.tfrecord", overwrite=True, **options)
    findings = detection.check(report.paths, label_map=report.label_map)
    assert [finding for finding in findings if finding.severity == "error"] == []
    return report


def packed(format, input, **options):
    return boxes_of(detection.read(pack(format, input, **options).paths))


def packed_splits(format, input, **options):
    outputs = pack(format, input, **options).outputs
    return {output.split: boxes_of(detection.read(output.paths)) for output in outputs}


def refusal(format, input, **options):
    """The lines of the error, after which nothing may have been published."""
    with pytest.raises(detection.AnnotationError) as caught:
        detection.pack(format, input, "refused/data.tfrecord", **options)
    assert list(Path("refused").glob("*")) == []
    return [str(problem).replace(os.sep, "/") for problem in caught.value.problems]
