"""Values of every type that users pickle, and the records behind the stored files."""

import tempfile

import numpy as np

import tfrecord_lite as tfr
from tfrecord_lite import detection

RECORDS = [
    {"id": 2**62 + 1, "score": 0.1, "text": "café", "blob": b"\xff\x00", "list": [1, -2]},
    {"id": -1, "score": float("inf"), "text": "", "blob": b"", "list": np.zeros(0, np.int64)},
    {"id": 3, "steps": tfr.FeatureList([[1, 2], [3]])},
]
ROWS = [
    {"id": 2**62 + 1, "score": 0.1, "text": 'café, "au lait"', "formula": "=1+1"},
    {"id": -1, "score": 1e-7, "text": "two\nlines\tand a tab"},
    {"id": 3, "score": 2.0, "text": "plain", "formula": "@home"},
]
LOADERS = [
    "batches",
    "batches_workers",
    "batches_workers_torchdata",
    "stream",
    "stream_workers_torchdata",
    "shuffled_stream",
    "shuffled_stream_workers_torchdata",
]


def values():
    boxes = detection.Boxes(
        [[0.125, 0.25, 0.5, 0.75]],
        labels=[1],
        names=["cat"],
        scores=[0.5],
        masks=np.ones((1, 4, 6), bool),
        keypoints=[[[0.25, 0.5]]],
        visibility=[[2]],
        extras={"is_crowd": [0]},
    )
    return {
        "schema": {
            "text": tfr.Text("latin-1"),
            "raw": tfr.Raw("uint16", (2, -1)),
            "image": tfr.Image("L", format="jpeg", max_bytes=1000),
            "tensor": tfr.Tensor("float64"),
            "fixed": tfr.FixedLen(np.int32, 2, default=[1, 2]),
            "list": tfr.VarLen(float, 2),
            "steps": tfr.Steps(list[int], key="other"),
        },
        "ragged": tfr.Ragged(tfr.Ragged([1, 2, 3], [0, 1, 3]), [0, 2, 2]),
        "bytes": tfr.BytesList([b"a", b""]),
        "steps": tfr.FeatureList([np.arange(2), None]),
        "shuffle": tfr.Shuffle(7, epoch=2, buffer_records=10, buffer_bytes=2**30, readers=64),
        "label_map": detection.LabelMap({1: "cat", 7: "dög"}),
        "boxes": boxes,
        "sample": detection.Sample(np.full((4, 6, 3), 9, np.uint8), truth=boxes, filename="a.png"),
        "errors": [
            tfr.CorruptRecordError("bad", path="a", index=1, offset=2, length=3, advice="Retry."),
            tfr.TruncatedRecordError("short", path="a"),
            tfr.NotTFRecordError("a ZIP file", path="a"),
            tfr.RecordTooLargeError("large", path="a", length=9),
            tfr.DecodeError("wrong", path="a", index=1, key="k"),
            tfr.EncodeError("wrong", key="k"),
            detection.AnnotationError("wrong"),
        ],
    }


def episodes():
    return [
        {
            "id": n,
            "note": f"épisode {n}",
            "steps": {
                "action": np.full((n, 2), n / 4, np.float32),
                "image": np.full((n, 4, 6, 3), n, np.uint8),
            },
        }
        for n in (1, 2, 3)
    ]


def loader(name, source):
    """The dataset and the DataLoader that an entry of `LOADERS` describes."""
    from torch.utils.data import DataLoader

    from tfrecord_lite.interop import torch as tfrt

    schema, words = {"id": int}, name.split("_")
    if "batches" in words:
        dataset = tfrt.Batches(tfr.Dataset(source, schema).shuffle(1), 4)
    else:
        shuffle = tfr.Shuffle(1) if "shuffled" in words else None
        dataset = tfrt.Stream(source, schema, batch_size=4, shuffle=shuffle)
    kind = DataLoader
    if "torchdata" in words:
        from torchdata.stateful_dataloader import StatefulDataLoader as kind
    return dataset, kind(dataset, batch_size=None, num_workers=2 if "workers" in words else 0)


def split_ids(seed, stratify):
    with tempfile.TemporaryDirectory() as folder:
        tfr.write(f"{folder}/all", ({"id": n, "label": n % 3} for n in range(40)))
        fractions = {"train": 0.7, "test": 0.3}
        written = tfr.copy(
            f"{folder}/all", f"{folder}/out", splits=fractions, seed=seed, stratify=stratify
        )
        return {
            part.split: [row["id"] for row in tfr.read(part.paths, {"id": int})] for part in written
        }
