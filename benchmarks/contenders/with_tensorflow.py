"""TensorFlow's side of the races, written as its performance guide advises."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import numpy as np
import tensorflow as tf
from harness import Task, built_once, cores, serve, values_to_write

TYPES = {"int": tf.int64, "float": tf.float32, "bytes": tf.string}


def spec(kind: str, count: Any) -> Any:
    if isinstance(count, list):
        return tf.io.FixedLenSequenceFeature([count[1]], TYPES[kind])
    if count == "any":
        return tf.io.RaggedFeature(TYPES[kind])
    if count == "default":
        return tf.io.FixedLenFeature([], TYPES[kind], default_value=0)
    return tf.io.FixedLenFeature([] if count == 1 else [count], TYPES[kind])


def compression(task: Task) -> str:
    return "GZIP" if task["compressed"] else ""


def threads(task: Task) -> int | None:
    return {"auto": tf.data.AUTOTUNE, "cores": cores(), "one": None}[task.get("threads", "auto")]


def to_numpy(build: Callable[[Task], Any]) -> Callable[[Task], Iterator[Any]]:
    """A job that reads the dataset from `build`. Only the first pass traces its functions."""
    dataset_of = built_once(lambda task: build(task).prefetch(tf.data.AUTOTUNE))
    return wraps(build)(lambda task: dataset_of(task).as_numpy_iterator())


@to_numpy
def read_batches(task: Task) -> Any:
    specs = {key: spec(*entry) for key, entry in task["schema"].items()}
    lists = {key: specs.pop(key) for key, (_, n) in task["schema"].items() if isinstance(n, list)}

    def parse(payloads: Any) -> dict[str, Any]:
        if lists:
            context, steps, lengths = tf.io.parse_sequence_example(payloads, specs, lists)
            return context | {key: {"padded": steps[key], "lengths": lengths[key]} for key in lists}
        return {
            key: (c.values, c.row_splits) if isinstance(c, tf.RaggedTensor) else c
            for key, c in tf.io.parse_example(payloads, specs).items()
        }

    records = tf.data.TFRecordDataset(task["path"], compression(task))
    return records.batch(task["batch_size"]).map(parse, threads(task))


def jpeg_of(payload: Any) -> Any:
    specs = {"image": tf.io.FixedLenFeature([], tf.string)}
    return tf.io.parse_single_example(payload, specs)["image"]


def resized(image: Any, task: Task) -> Any:
    return tf.cast(tf.image.resize(image, (224, 224), antialias=task["antialias"]), tf.uint8)


@to_numpy
def read_images(task: Task) -> Any:
    def decode(payload: Any) -> Any:
        return resized(tf.io.decode_jpeg(jpeg_of(payload), channels=3), task)

    return tf.data.TFRecordDataset(task["path"]).map(decode, threads(task)).batch(32)


@to_numpy
def random_crops(task: Task) -> Any:
    def crop(payload: Any) -> Any:
        jpeg = jpeg_of(payload)
        start, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(jpeg),
            tf.zeros([1, 0, 4]),
            min_object_covered=0,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(0.08, 1),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        # This decodes only the part that is kept.
        window = tf.concat([start[:2], size[:2]], 0)
        return resized(tf.io.decode_and_crop_jpeg(jpeg, window, channels=3), task)

    records = tf.data.TFRecordDataset(task["path"]).shuffle(10_000)
    return records.map(crop, threads(task), deterministic=False).batch(32)


def stream_labels(task: Task) -> Iterator[Any]:
    files = tf.data.Dataset.list_files(task["paths"], shuffle=True, seed=task["seed"])
    records = files.interleave(lambda path: tf.data.TFRecordDataset(path, compression(task)), 16)
    batches = records.shuffle(10_000, seed=task["seed"]).batch(1024)
    specs = {"label": spec("int", 1)}
    yield np.concatenate([tf.io.parse_example(batch, specs)["label"] for batch in batches])


def read_records(task: Task) -> Iterator[bytes]:
    return tf.compat.v1.io.tf_record_iterator(task["path"], compression(task))


def write(task: Task) -> Callable[[], None]:
    records = values_to_write(task)
    train = tf.train
    makers = {
        "int": lambda values: train.Feature(int64_list=train.Int64List(value=values)),
        "float": lambda values: train.Feature(float_list=train.FloatList(value=values)),
        "bytes": lambda values: train.Feature(bytes_list=train.BytesList(value=values)),
    }
    maker = {key: makers[kind] for key, (kind, _) in task["schema"].items()}

    def run() -> None:
        with tf.io.TFRecordWriter(task["output"], compression(task)) as writer:
            for record in records:
                features = {
                    key: maker[key](
                        value.tolist()
                        if type(value) is np.ndarray
                        else (value if type(value) is list else [value])
                    )
                    for key, value in record.items()
                }
                example = train.Example(features=train.Features(feature=features))
                writer.write(example.SerializeToString())

    return run


def flatten(task: Task, item: Any) -> dict[str, Any]:
    if task["job"] == "read_records":
        return {"payload": item}
    return {key: _values(column).reshape(-1) for key, column in item.items()}


def _values(column: Any) -> Any:
    if isinstance(column, dict):
        return column["padded"][np.arange(column["padded"].shape[1]) < column["lengths"][:, None]]
    return column[0] if isinstance(column, tuple) else column


if __name__ == "__main__":
    jobs = (read_batches, read_images, random_crops, stream_labels, read_records, write)
    serve({job.__name__: job for job in jobs}, flatten)
