import csv
import io
import json
import struct
import threading
import time

import numpy as np
import pytest

import tfrecord_lite as tfr
from tfrecord_lite.interop import tensorboard

NAME = "events.out.tfevents.1.host"


def field(number, content):
    assert len(content) < 128
    return bytes([number << 3 | 2, len(content)]) + content


def event(step, tag, value, plugin=None):
    """Encoded by hand, so that the field numbers of the compiled proto are tested too."""
    if isinstance(value, float):
        stored = b"\x15" + struct.pack("<f", value)
    else:
        example = tfr.encode({"x": value}, {"x": tfr.Tensor()})
        stored = field(8, tfr.decode(example)["x"][0])
    if plugin:
        stored += field(9, field(1, field(1, plugin.encode())))
    summary = field(5, field(1, field(1, tag.encode()) + stored))
    return b"\x09" + struct.pack("<d", 100.5 + step) + bytes([0x10, step]) + summary


def log(folder, *events):
    folder.mkdir(parents=True, exist_ok=True)
    tfr.write(folder / NAME, events)
    return folder / NAME


def rows(source, *names, **options):
    columns = tensorboard.scalars(source, **options)
    return list(zip(*(columns[name].tolist() for name in names or columns), strict=True))


def test_both_forms_are_read_and_other_summaries_are_not(tmp_path):
    path = log(
        tmp_path,
        event(0, "old", 0.0),
        event(1, "new", np.array(0.1), "scalars"),
        event(2, "new", np.array(7)),
        event(3, "settings", np.array(1.0), "hparams"),
        event(4, "settings", np.array(1.0)),
        event(5, "vector", np.array([1.0, 2.0])),
    )
    expected = [(".", "old", 0, 100.5, 0), (".", "new", 1, 101.5, 0.1), (".", "new", 2, 102.5, 7)]
    assert rows(path) == rows(tmp_path) == rows(io.BytesIO(path.read_bytes())) == expected


def test_runs_are_named_by_folder_and_other_files_are_ignored(tmp_path):
    top = tmp_path / "logs[1]"
    for run in ("", "_b", "a/train", "a/val"):
        log(top / run, event(0, "loss", 1.0))
    (top / "a/model.data-00000-of-00002").write_bytes(b"weights" * 9)
    assert sorted(rows(top, "run")) == [(".",), ("_b",), ("a/train",), ("a/val",)]
    assert rows([top / "a/val", top / "_b" / NAME], "run") == [("a/val",), ("_b",)]
    assert rows(f"{top}/a/*/events*", "run") == [("train",), ("val",)]


@pytest.mark.extras
def test_a_folder_may_be_a_url(tmp_path):
    import fsspec

    data = log(tmp_path, event(0, "loss", 1.0)).read_bytes()
    fsspec.filesystem("memory").pipe(f"/event-logs/a/train/{NAME}", data)
    assert rows("memory://event-logs/", "run", "value") == [("a/train", 1.0)]


def test_a_log_cut_anywhere_gives_its_complete_records(tmp_path):
    path = log(tmp_path, *(event(step, "loss", 1.0) for step in range(2)))
    data = path.read_bytes()
    for size in range(len(data) + 1):
        path.write_bytes(data[:size])
        assert rows(tmp_path, "step") == [(step,) for step in range(size * 2 // len(data))]


def test_a_log_may_grow_while_it_is_read(tmp_path):
    path = log(tmp_path, *(event(step, "loss", 1.0) for step in range(120)))
    data = path.read_bytes()

    def append():
        for start in range(0, len(data), 7):
            file.write(data[start : start + 7])
            time.sleep(0.0002)

    with path.open("wb", buffering=0) as file:
        writer = threading.Thread(target=append)
        writer.start()
        while writer.is_alive():
            steps = rows(path, "step")
            assert steps == [(step,) for step in range(len(steps))]
    assert len(rows(path)) == 120


def test_other_damage_is_an_error(tmp_path):
    path = log(tmp_path, event(0, "loss", 1.0))
    record = path.read_bytes()
    long = log(tmp_path, event(1, "x" * 100, 1.0)).read_bytes()
    for damage in (long[:20] + record, record[:-1] + b"?", record[:-1] + b"?" + record):
        path.write_bytes(record + damage)
        with pytest.raises(tfr.CorruptRecordError, match="record 1"):
            tensorboard.scalars(path)
    errors = []
    assert len(rows(path, on_corrupt=errors.append)) == 2
    assert len(errors) == 1


def test_what_is_no_log_is_refused(tmp_path):
    tfr.write(tmp_path / "a.tfrecord", [{"a": 1}])
    with pytest.raises(FileNotFoundError, match="tfevents"):
        tensorboard.scalars(tmp_path)
    with pytest.raises(tfr.DecodeError, match="record 0: this is not a TensorBoard event"):
        tensorboard.scalars(tmp_path / "a.tfrecord")


def test_the_command_writes_text_tables(cli, tmp_path):
    logs = log(tmp_path / "logs/a", event(1, "=a,é", -0.5), event(2, "b", np.inf)).parent.parent
    assert list(csv.reader(cli("unpack", "scalars", logs, "-o", "-").stdout.splitlines())) == [
        ["run", "tag", "step", "wall_time", "value"],
        ["a", "'=a,é", "1", "101.5", "-0.5"],
        ["a", "b", "2", "102.5", "inf"],
    ]
    output = tmp_path / "out.jsonl"
    cli("unpack", "scalars", logs, "-o", output)
    first, second = map(json.loads, output.read_bytes().splitlines())
    assert first == {"run": "a", "tag": "=a,é", "step": 1, "wall_time": 101.5, "value": -0.5}
    assert float(second["value"]) == np.inf
    assert "--overwrite" in cli("unpack", "scalars", logs, "-o", output, status=2).stderr
    assert ".csv" in cli("unpack", "scalars", logs, "-o", tmp_path / "a.xlsx", status=2).stderr


@pytest.mark.extras
def test_the_command_writes_parquet(cli, tmp_path):
    import pyarrow.parquet as pq

    cli("unpack", "scalars", log(tmp_path, event(1, "a", 0.5)), "-o", tmp_path / "a.parquet")
    expected = {"run": ".", "tag": "a", "step": 1, "wall_time": 101.5, "value": 0.5}
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == [expected]


@pytest.mark.extras
@pytest.mark.newest
def test_logs_of_pytorch(tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("old", 0.1, 2**40, walltime=5.25)
        writer.add_scalar("new", 0.1, 2, walltime=6, new_style=True)
        writer.add_scalar("double", 0.1, 3, walltime=7, new_style=True, double_precision=True)
        writer.add_text("note", "text", 1)
        writer.add_histogram("weights", np.arange(9), 1)
        writer.add_hparams({"rate": 0.1}, {"best": 0.5}, run_name="trial")
    *found, best = rows(tmp_path)
    tenth = float(np.float32(0.1))
    assert found == [
        (".", "old", 2**40, 5.25, tenth),
        (".", "new", 2, 6, tenth),
        (".", "double", 3, 7, 0.1),
    ]
    assert (*best[:2], best[4]) == ("trial", "best", 0.5)


@pytest.mark.tensorflow
def test_logs_of_tensorflow(tmp_path):
    import tensorflow as tf

    writer = tf.summary.create_file_writer(str(tmp_path / "v2"))
    with writer.as_default():
        for step, dtype in enumerate([tf.float32, tf.float64, tf.float16, tf.bfloat16, tf.int64]):
            # What `tf.summary.scalar` calls. That function itself needs the tensorboard package.
            metadata = tf.compat.v1.SummaryMetadata(plugin_data={"plugin_name": "scalars"})
            tf.summary.write("loss", tf.constant(step + 2, dtype), step, metadata)
        tf.summary.write("note", tf.constant("text"), 0)
    writer.close()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        writer = tf.compat.v1.summary.FileWriter(str(tmp_path / "v1"), session.graph)
        writer.add_summary(session.run(tf.compat.v1.summary.scalar("loss", 0.25)), 9)
        writer.add_summary(session.run(tf.compat.v1.summary.histogram("h", [1.0])), 9)
        writer.close()
    expected = [("v1", "loss", 9, 0.25), *(("v2", "loss", n, n + 2) for n in range(5))]
    assert rows(tmp_path, "run", "tag", "step", "value") == expected


@pytest.mark.extras
@pytest.mark.newest
def test_a_real_log_reads_as_in_tensorboard(corpus):
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    (path,) = (corpus / "tensorboard-events").glob("*tfevents*")
    expected = [
        (".", value.tag, each.step, each.wall_time, make_ndarray(value.tensor).item())
        for each in EventFileLoader(str(path)).Load()
        for value in each.summary.value
    ]
    assert len(expected) > 100
    assert rows(path.parent) == expected
