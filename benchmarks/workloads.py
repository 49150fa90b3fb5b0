"""The benchmark's data. It is written with protobuf's own serialiser, not with our encoder."""

from __future__ import annotations

import io
import json
import pickle
import shutil
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import tfrecord_lite as tfr

Record = dict[str, Any]
# The slow jobs, writing and reading one dict per record, are timed on one part in this many.
SHORT_DIVISOR = 5


class Workload(NamedTuple):
    about: str
    records: int
    make: Callable[[np.random.Generator], Iterator[Record]]
    # Key to (kind, count). A count is a number, "default", "any" or ("steps", count).
    schema: dict[str, tuple[str, Any]]
    batch_size: int = 1024
    compressed: bool = False
    shuffles_keys: bool = False


FLOATS = [f"dense-feature-{n}" for n in range(1, 14)]
INTS = [f"categorical-feature-{n}" for n in range(14, 40)]
BOXES = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]


def tab(rng: np.random.Generator) -> Iterator[Record]:
    limits = np.resize([10, 1000, 10**5, 10**7, 2**32], len(INTS))
    while True:
        floats = rng.normal(size=len(FLOATS)).astype(np.float32).tolist()
        values = [int(rng.integers(2)), *floats, *rng.integers(limits).tolist()]
        yield dict(zip(["label", *FLOATS, *INTS], values, strict=True))


def mixed(rng: np.random.Generator) -> Iterator[Record]:
    for record in tab(rng):
        kept = rng.random(len(record)) >= 0.1
        yield {key: record[key] for key, keep in zip(record, kept, strict=True) if keep} | {
            "history": rng.integers(50_000, size=rng.integers(8)),
            "weights": rng.random(rng.integers(8), np.float32),
        }


def tok(rng: np.random.Generator) -> Iterator[Record]:
    positions = np.arange(512)
    while True:
        length = rng.integers(128, 513)
        mask = (positions < length).astype(np.int64)
        yield {
            "input_ids": rng.integers(30_522, size=512) * mask,
            "input_mask": mask,
            "segment_ids": (positions > length // 2) * mask,
            "label": int(rng.integers(3)),
        }


def emb(rng: np.random.Generator) -> Iterator[Record]:
    while True:
        yield {
            "id": f"doc-{rng.integers(10**9)}".encode(),
            "embedding": rng.standard_normal(768, np.float32),
            "label": int(rng.integers(1000)),
        }


def det(rng: np.random.Generator) -> Iterator[Record]:
    jpegs = []
    for _ in range(16):
        blobs = Image.fromarray(rng.integers(256, size=(105, 140, 3), dtype=np.uint8))
        blobs.resize((640, 480)).save(encoded := io.BytesIO(), "jpeg", quality=75)
        jpegs.append(encoded.getvalue())
    while True:
        count = rng.integers(1, 13)
        yield {key: rng.random(count, np.float32) for key in BOXES} | {
            "image/encoded": jpegs[rng.integers(len(jpegs))],
            "image/filename": f"{rng.integers(10**8):08d}.jpg".encode(),
            "image/height": 480,
            "image/width": 640,
            "image/object/class/label": rng.integers(1, 91, count),
        }


def hashes(rng: np.random.Generator) -> Iterator[Record]:
    while True:
        yield {
            "user": int(rng.integers(-(2**63), 2**63)),
            "items": rng.integers(-(2**63), 2**63, rng.integers(60)),
            "deltas": rng.integers(-100, 100, 20),
        }


def words(rng: np.random.Generator) -> Iterator[Record]:
    vocabulary = [bytes(rng.integers(97, 123, rng.integers(1, 12), np.uint8)) for _ in range(5000)]
    while True:
        tokens = [vocabulary[n] for n in rng.integers(5000, size=rng.integers(5, 60))]
        yield {"tokens": tokens, "language": b"en", "label": int(rng.integers(5))}


def small(rng: np.random.Generator) -> Iterator[Record]:
    for record in words(rng):
        yield {"tags": record["tokens"][:5], "deltas": rng.integers(-100, 100, 5), "id": -1}


def seq(rng: np.random.Generator) -> Iterator[Record]:
    while True:
        steps = rng.integers(5, 40)
        yield {
            "session": int(rng.integers(10**9)),
            "state": tfr.FeatureList(rng.random((steps, 8), np.float32)),
            "action": tfr.FeatureList(rng.integers(500, size=(steps, 1))),
        }


def wide(rng: np.random.Generator) -> Iterator[Record]:
    keys = [f"f{n}" for n in range(1000)]
    while True:
        values = rng.integers(1000, size=500).tolist() + rng.random(500, np.float32).tolist()
        yield dict(zip(keys, values, strict=True))


_TAB = {"label": ("int", 1)} | dict.fromkeys(FLOATS, ("float", 1)) | dict.fromkeys(INTS, ("int", 1))
_TOK = dict.fromkeys(("input_ids", "input_mask", "segment_ids"), ("int", 512)) | {
    "label": ("int", 1)
}
_MIXED = {key: (kind, "default") for key, (kind, _) in _TAB.items()} | {
    "history": ("int", "any"),
    "weights": ("float", "any"),
}
_EMB = {"id": ("bytes", 1), "embedding": ("float", 768), "label": ("int", 1)}
_DET = dict.fromkeys(BOXES, ("float", "any")) | {
    "image/encoded": ("bytes", 1),
    "image/filename": ("bytes", 1),
    "image/height": ("int", 1),
    "image/width": ("int", 1),
    "image/object/class/label": ("int", "any"),
}
_HASHES = {"user": ("int", 1), "items": ("int", "any"), "deltas": ("int", 20)}
_WORDS = {"tokens": ("bytes", "any"), "language": ("bytes", 1), "label": ("int", 1)}
_SMALL = {"tags": ("bytes", "any"), "deltas": ("int", "any"), "id": ("int", 1)}
_SEQ = {"session": ("int", 1), "state": ("float", ("steps", 8)), "action": ("int", ("steps", 1))}
_WIDE = {"f7": ("int", 1), "f400": ("int", 1), "f900": ("float", 1)}

MAIN = {
    "tab": Workload("a label, 13 float and 26 int64 scalars", 100_000, tab, _TAB),
    "tok": Workload("three int64[512] and a label", 50_000, tok, _TOK),
    "emb": Workload("an id, float[768] and a label", 50_000, emb, _EMB),
    "det": Workload("a 90 kB JPEG, left encoded, and ragged boxes", 3_000, det, _DET),
    "tok.gz": Workload("tok, gzipped", 50_000, tok, _TOK, compressed=True),
    "mixed": Workload(
        "tab with shuffled keys, a tenth missing, and two ragged lists",
        100_000,
        mixed,
        _MIXED,
        shuffles_keys=True,
    ),
}
OTHERS = {
    "tab/32": Workload("tab in batches of 32", 100_000, tab, _TAB, batch_size=32),
    "hashes": Workload("negative and 64-bit integers, ragged", 100_000, hashes, _HASHES),
    "words": Workload("5 to 60 short strings", 100_000, words, _WORDS),
    "small": Workload("five short strings and six small integers", 100_000, small, _SMALL),
    "seq": Workload("SequenceExamples of 5 to 40 steps", 50_000, seq, _SEQ),
    "wide": Workload("3 keys read out of 1,000", 5_000, wide, _WIDE),
}
WORKLOADS = MAIN | OTHERS


def prepare(name: str, folder: Path) -> dict[str, Any]:
    """Write the workload's files unless they are there, and return what a contender needs."""
    workload = WORKLOADS[name]
    stem = folder / workload.make.__name__
    path = Path(f"{stem}-compressed.tfrecord.gz" if workload.compressed else f"{stem}.tfrecord")
    short = path.with_name(f"short-{path.name}")
    if not short.exists():
        rng = np.random.default_rng(0)
        made = workload.make(rng)
        records = [next(made) for _ in range(workload.records)]
        plain = [
            {key: list(v) if isinstance(v, tfr.FeatureList) else v for key, v in record.items()}
            for record in records[: workload.records // SHORT_DIVISOR]
        ]
        stem.with_suffix(".pickle").write_bytes(pickle.dumps(plain))
        tfr.write(path, (serialise(r, rng if workload.shuffles_keys else None) for r in records))
        tfr.write(short, islice(tfr.read_records(path), len(plain)))
    return {
        "path": str(path),
        "short_path": str(short),
        "values": str(stem.with_suffix(".pickle")),
        "schema": json.loads(json.dumps(workload.schema)),
        "batch_size": workload.batch_size,
        "compressed": workload.compressed,
    }


def repeated(path: Path, times: int, copy: Path) -> None:
    with copy.open("wb") as output:
        for _ in range(times):
            with path.open("rb") as source:
                shutil.copyfileobj(source, output)


def serialise(record: Record, key_shuffler: np.random.Generator | None) -> bytes:
    message = tfr.SequenceExample()
    for key, value in record.items():
        if isinstance(value, tfr.FeatureList):
            for step in value:
                _fill(message.feature_lists.feature_list[key].feature.add(), step)
        else:
            _fill(message.context.feature[key], value)
    payload = message.SerializeToString()
    if key_shuffler is None:
        return payload
    # A BytesList has the wire form of a map, so it can take the entries apart and rejoin them.
    entries = type(message.context.feature["label"].bytes_list)
    [features] = entries.FromString(payload).value
    shuffled = list(entries.FromString(features).value)
    key_shuffler.shuffle(shuffled)
    return entries(value=[entries(value=shuffled).SerializeToString()]).SerializeToString()


def _fill(feature: Any, value: Any) -> None:
    if isinstance(value, bytes | list):
        feature.bytes_list.value.extend([value] if isinstance(value, bytes) else value)
        return
    array = np.atleast_1d(value)
    values = feature.float_list if array.dtype.kind == "f" else feature.int64_list
    values.SetInParent()
    values.value.extend(array.tolist())
