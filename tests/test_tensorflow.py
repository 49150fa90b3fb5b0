"""We read what TensorFlow writes, and it reads what we write."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.features.wire_forms import plain
from tests.fixtures import make_with_tensorflow as made


@pytest.fixture
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture(params=["committed", pytest.param("fresh", marks=pytest.mark.tensorflow)])
def written(request, tmp_path):
    if request.param == "committed":
        return Path(made.__file__).parent
    made.write_all(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", made.FILES)
def test_we_read_what_tensorflow_writes(written, name):
    example, empty, sequence = tfr.read(written / name)
    assert plain([example[key] for key in ("integers", "floats", "empty", "kindless")]) == plain(
        [np.array(made.INTEGERS), np.array(made.FLOATS, np.float32), np.empty(0, np.int64), None]
    )
    assert (example["strings"], empty) == (made.STRINGS, {})
    assert [step.tolist() for step in sequence["steps"]] == [[1], [], [2, 3]]
    typed = next(
        tfr.read(written / name, {"png": tfr.Image(), "tensors": tfr.VarLen(tfr.Tensor())})
    )
    assert plain(typed) == plain({"png": made.PIXELS, "tensors": made.TENSORS})


@pytest.mark.tensorflow
@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("as_batch", [False, True])
def test_tensorflow_reads_what_we_write(tf, tmp_path, compression, as_batch):
    record = {"integers": made.INTEGERS, "floats": made.FLOATS, "strings": made.STRINGS}
    record |= {"empty": np.empty(0, int), "kindless": None}
    with tfr.Writer(tmp_path / "a", compression=compression or None) as writer:
        if as_batch:
            writer.write_batch(tfr.decode_batch([tfr.encode(record)] * 20))
        for _ in range(0 if as_batch else 20):
            writer.write(record)

    types = {"integers": tf.int64, "floats": tf.float32, "strings": tf.string}
    types |= {"empty": tf.int64, "kindless": tf.float32}
    [payloads] = tf.data.TFRecordDataset(str(tmp_path / "a"), compression).batch(99)
    parsed = tf.io.parse_example(payloads, {k: tf.io.RaggedFeature(t) for k, t in types.items()})
    for key, value in record.items():
        assert repr(parsed[key].to_list()) == repr([[] if value is None else list(value)] * 20)


@pytest.mark.tensorflow
def test_tensorflow_reads_our_images_tensors_and_steps_also_when_appended(tf, tmp_path):
    schema = {"png": tfr.Image(), "tensors": tfr.VarLen(tfr.Tensor()), "raw": tfr.Raw("int16")}
    schema["steps"] = tfr.Steps(tfr.FixedLen(int, (2,)))
    record = {
        "png": made.PIXELS,
        "tensors": made.TENSORS,
        "raw": [1, -2],
        "steps": [[1, 2], [3, 4]],
    }
    for _ in range(2):
        tfr.write(tmp_path / "a.gz", [record], schema, append=True)

    _, payload = tf.data.TFRecordDataset(str(tmp_path / "a.gz"), "GZIP")
    one = tf.io.FixedLenFeature([], tf.string)
    context, lists = tf.io.parse_single_sequence_example(
        payload,
        {"png": one, "raw": one, "tensors": tf.io.FixedLenFeature([len(made.TENSORS)], tf.string)},
        {"steps": tf.io.FixedLenSequenceFeature([2], tf.int64)},
    )
    assert lists["steps"].numpy().tolist() == record["steps"]
    assert tf.io.decode_raw(context["raw"], tf.int16).numpy().tolist() == record["raw"]
    assert plain(tf.io.decode_png(context["png"]).numpy()) == plain(made.PIXELS)
    for stored, tensor in zip(context["tensors"], made.TENSORS, strict=True):
        parsed = tf.io.parse_tensor(stored, tf.as_dtype(tensor.dtype))
        assert plain(np.asarray(parsed)) == plain(tensor)


@pytest.mark.tensorflow
@pytest.mark.parametrize("modules", ["tensorflow, tfrecord_lite", "tfrecord_lite, tensorflow"])
def test_either_import_order(modules):
    code = f"""
import {modules}, tfrecord_lite.detection
message = tensorflow.train.Example.FromString(tfrecord_lite.encode({{"x": 1}}))
assert tfrecord_lite.decode(tfrecord_lite.encode(message), {{"x": int}}) == {{"x": 1}}
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
