"""TensorFlow's side of the races, written as its performance guide advises."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from harness import Task, serve, values_to_write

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


def read_batches(task: Task) -> Iterator[Any]:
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
    batches = records.batch(task["batch_size"]).map(parse, num_parallel_calls=tf.data.AUTOTUNE)
    return batches.prefetch(tf.data.AUTOTUNE).as_numpy_iterator()


def read_images(task: Task) -> Iterator[Any]:
    def decode(payload: Any) -> Any:
        specs = {"image": tf.io.FixedLenFeature([], tf.string)}
        image = tf.io.decode_jpeg(tf.io.parse_single_example(payload, specs)["image"], channels=3)
        resized = tf.image.resize(image, (224, 224), antialias=task["antialias"])
        return tf.cast(resized, tf.uint8)

    images = tf.data.TFRecordDataset(task["path"]).map(decode, num_parallel_calls=tf.data.AUTOTUNE)
    return images.batch(32).prefetch(tf.data.AUTOTUNE).as_numpy_iterator()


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
    jobs = (read_batches, read_images, stream_labels, read_records, write)
    serve({job.__name__: job for job in jobs}, flatten)
