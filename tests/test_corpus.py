"""Real files from other projects, against what TensorFlow reads from them."""

import hashlib
import json
import os
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest

import tfrecord_lite as tfr
from tests.features.agreement import assert_paths_agree
from tests.features.wire_forms import plain

KINDS = {"i": "int64_list", "f": "float_list", "O": "bytes_list"}


def files_of(*kinds):
    folder = os.environ.get("TFRECORD_LITE_CORPUS")
    expected = json.loads(Path(folder, "expected.json").read_bytes()) if folder else {}
    chosen = [pytest.param(n, e, id=n) for n, e in expected.items() if e["kind"] in kinds]
    return pytest.mark.parametrize(("name", "expected"), chosen)


@files_of("example", "sequence", "other")
def test_payloads(corpus, name, expected):
    payloads = list(tfr.read_records(corpus / name))
    assert len(payloads) == tfr.verify(corpus / name).records == expected["records"]
    assert hashlib.sha256(b"".join(payloads)).hexdigest() == expected["payloads_sha256"]


@files_of("example", "sequence")
def test_features_by_record_and_by_batch(corpus, name, expected):
    kinds, counts = {}, Counter()
    for batch in tfr.read_batches(corpus / name, batch_size=100):
        for key, values in batch.items():
            while isinstance(values, tfr.Ragged):
                values = values.values
            counts[key] += len(values)
            if len(values):
                kinds[key] = KINDS[values.dtype.kind]
    assert counts == {key: each["values"] for key, each in expected["features"].items()}
    assert kinds == {k: each["kind"] for k, each in expected["features"].items() if each["values"]}
    assert_paths_agree(list(tfr.read_records(corpus / name)))


@files_of("example", "sequence")
def test_round_trip(corpus, name, expected, tmp_path):
    tfr.write(tmp_path / "copy", tfr.read(corpus / name))
    messages = [list(tfr.read(p, tfr.SequenceExample)) for p in (corpus / name, tmp_path / "copy")]
    for original, copy in zip(*messages, strict=True):
        assert original.context == copy.context
        assert original.feature_lists == copy.feature_lists


@files_of("example", "sequence")
def test_the_inferred_schema_reads_and_writes(corpus, name, expected, tmp_path):
    schema = tfr.infer_schema(corpus / name)
    assert set(schema) == set(expected["features"])
    with tfr.Writer(tmp_path / "copy", schema) as writer:
        for batch in islice(tfr.read_batches(corpus / name, schema, batch_size=1), 1):
            writer.write_batch(batch)
    first = list(islice(tfr.read(corpus / name, schema), 1))
    # A JPEG is compressed again, so it is compared with what that makes of the same pixels.
    jpegs = {key: spec for key, spec in schema.items() if "format='jpeg'" in repr(spec)}
    for record in first:
        record |= tfr.decode(tfr.encode({key: record[key] for key in jpegs}, jpegs), jpegs)
    assert plain(list(tfr.read(tmp_path / "copy", schema))) == plain(first)
    batches = tfr.read_batches(corpus / name, schema)
    assert sum(len(next(iter(batch.values()))) for batch in batches) == expected["records"]


@files_of("other")
def test_other_payloads_are_not_taken_for_examples(corpus, name, expected):
    with pytest.raises(tfr.DecodeError, match="read_records"):
        list(tfr.read(corpus / name))


@files_of("refused")
def test_the_git_lfs_pointer_is_refused_as_what_it_is(corpus, name, expected):
    with pytest.raises(tfr.NotTFRecordError, match="Git LFS pointer"):
        tfr.count(corpus / name, on_corrupt="skip")
