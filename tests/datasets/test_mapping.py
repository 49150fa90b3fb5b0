"""`copy(map=, workers=)`."""

import io
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.marks import needs_signals

SCHEMA = {"id": int, "text": str}
any_workers = pytest.mark.parametrize("workers", [0, 2])


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tfr.write("in", ({"id": n, "text": "a" * (n % 7), "old": 1.5} for n in range(300)))
    yield
    assert not multiprocessing.active_children()


def measure(record):
    return None if record["id"] % 3 == 0 else {"size": len(record["text"]), "odd": record["id"] % 2}


def act_at_200(action, record):
    return action() if record["id"] == 200 else {"x": 1}


def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)


def ids(path):
    return [record["id"] for record in tfr.read(path, {"id": int})]


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_the_output_is_what_a_loop_would_write(workers):
    records = tfr.read("in", SCHEMA | {"old": float})
    tfr.write("expected", (each | new for each in records if (new := measure(each))))
    [written] = tfr.copy("in", "out", map=measure, schema=SCHEMA, workers=workers)
    assert written.records == 200
    assert Path("out").read_bytes() == Path("expected").read_bytes()


@any_workers
@pytest.mark.parametrize("shuffle", [False, True])
def test_selection_comes_before_the_function_and_all_else_after(shuffle, workers):
    selection = {"where": "id >= 30", "limit": 150}
    rest = {"drop": "text", "rename": {"size": "n"}, "splits": "a=.8,b=.2", "stratify": "odd"}
    rest |= {"shuffle": shuffle, "shards": 2}
    tfr.copy("in", "selected", **selection)
    tfr.copy("selected", "mapped", map=measure, schema=SCHEMA)
    expected = tfr.copy("mapped", "steps/", **rest)
    found = tfr.copy(
        "in", "once/", map=measure, schema=SCHEMA, workers=workers, **selection, **rest
    )
    assert [each.records for each in found] == [80, 20]
    for one, other in zip(found, expected, strict=True):
        assert [*tfr.read_records(one.paths)] == [*tfr.read_records(other.paths)]


def test_the_function_is_called_once_for_each_record_with_splits():
    seen = []
    tfr.copy("in", "out/", map=lambda r: seen.append(r["id"][0]) or {}, splits="a=.5,b=.5")
    assert seen == list(range(300))


@any_workers
def test_a_view_keeps_its_order(workers):
    view = tfr.Dataset("in", SCHEMA).shuffle(1)[:50]
    tfr.copy(view, "out", map=measure, schema=SCHEMA, workers=workers)
    assert ids("out") == [record["id"] for record in view if record["id"] % 3]


def test_other_keys_keep_their_bytes():
    # The key "z" has the numbers 1 and 2, not packed. Field 9 is unknown.
    entry, unknown = b"\n\x0b\n\x01z\x12\x06\x1a\x04\x08\x01\x08\x02", b"\x48\x07"
    steps = tfr.encode({"steps": tfr.FeatureList([[1], [2]]), "a": tfr.FeatureList([[1]])})
    payload = steps + b"\n\x0d" + entry + unknown
    tfr.write("odd", [payload])
    tfr.copy("odd", "same", map=lambda record: {})
    assert [*tfr.read_records("same")] == [payload]
    tfr.copy("odd", "out", map=lambda record: {"a": record["z"].sum()})
    [found] = tfr.read_records("out")
    assert entry in found
    assert found.endswith(unknown)
    record = tfr.decode(found)
    assert (record["a"].tolist(), len(record["steps"])) == ([3], 2)


def test_output_schema_applies_to_the_keys_that_are_returned():
    def change(record):
        return {"old": None} if record["id"] else {"pixels": np.ones((2, 3), np.uint8), "old": 2}

    specs = {"pixels": tfr.Raw(np.uint8, ("h", "w")), "old": float | None}
    tfr.copy("in", "out", map=change, schema=SCHEMA, output_schema=specs, limit=2)
    first, second = tfr.read_records("out")
    assert tfr.decode(first, specs)["pixels"].shape == (2, 3)
    assert tfr.decode(first, specs)["old"] == 2.0
    assert sorted(tfr.decode(second)) == ["id", "text"]


def test_a_decoded_value_is_not_stored_in_another_form_by_default():
    specs = {"pixels": tfr.Raw(np.uint8, (2,))}
    tfr.write("raw", [{"pixels": np.ones(2, np.uint8)}], specs)
    with pytest.raises(tfr.EncodeError, match="output_schema="):
        tfr.copy("raw", "out", map=dict, schema=specs)
    tfr.copy("raw", "out", map=dict, schema=specs, output_schema=specs)
    assert Path("out").read_bytes() == Path("raw").read_bytes()


@any_workers
@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (partial(int, "x"), RuntimeError, "raised ValueError: invalid literal"),
        (sys.exit, RuntimeError, "raised SystemExit"),
        (list, TypeError, "returned list"),
        (partial(dict, x=1j), tfr.EncodeError, "key 'x'"),
        (partial(dict, x=0.5), tfr.EncodeError, "float in .* but int64 in .*record 0"),
        (partial(dict, old=1), tfr.EncodeError, "int64 in .* but float in .*record 0"),
    ],
)
def test_a_failure_names_the_record_and_leaves_no_output(action, error, message, workers):
    with pytest.raises(error, match=message) as caught:
        tfr.copy("in", "out", map=partial(act_at_200, action), schema=SCHEMA, workers=workers)
    assert "in, record 200" in str(caught.value)
    assert os.listdir() == ["in"]


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (partial(os._exit, 3), "exit status 3"),
        pytest.param(kill_self, "signal 9", marks=needs_signals),
    ],
)
def test_a_worker_that_dies_names_the_record(action, cause):
    tfr.write("in", ({"id": n, "data": bytes(20_000)} for n in range(600)))
    with pytest.raises(RuntimeError, match=f"^[^ ]*in, record 200: .* died, with {cause}"):
        tfr.copy("in", "out", map=partial(act_at_200, action), schema={"id": int}, workers=2)
    assert os.listdir() == ["in"]


@any_workers
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": {"id": str}}, "in, record 0, key 'id'"),
        ({"schema": SCHEMA | {"Old": float | None}}, "Did you mean 'old'"),
        ({"schema": SCHEMA, "output_schema": {"sizes": int, "odd": int}}, "Did you mean 'sizes'"),
        ({"schema": SCHEMA, "rename": {"size": "id"}}, "that key exists"),
    ],
)
def test_mistakes_in_keys_are_refused(options, message, workers):
    with pytest.raises(ValueError, match=message):
        tfr.copy("in", "out", map=measure, workers=workers, **options)
    assert os.listdir() == ["in"]


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match=r"cannot be pickled.*top level"):
        tfr.copy("in", "out", map=lambda record: {}, workers=1)
    with pytest.raises(TypeError, match="takes a function"):
        tfr.copy("in", "out", map={"a": "b"})
    with pytest.raises(ValueError, match="need map="):
        tfr.copy("in", "out", workers=2)


def test_progress_counts_the_records_that_are_dropped_too(monkeypatch):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    tfr.copy("in", "out", map=lambda record: time.sleep(0.15), limit=2, progress=True)
    assert "mapping: 2" in terminal.getvalue()


def enlarge(record):
    return {"data": bytes(200_000)}


@any_workers
def test_memory_does_not_grow_with_the_output(workers):
    tracemalloc.start()
    try:
        tfr.copy("in", "out", map=enlarge, workers=workers)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < os.path.getsize("out") / 2


SCRIPT = """
import multiprocessing, time
import tfrecord_lite as tfr

def double(record):
    return {"twice": record["id"] * 2}

def stall(record):
    print("started", flush=True)
    time.sleep(200)

if __name__ == "__main__":
"""


def test_spawned_workers():
    body = """
    multiprocessing.set_start_method("spawn")
    tfr.copy("in", "out", map=double, schema={"id": int}, workers=2)
    def hidden(record): ...
    tfr.copy("in", "other", map=hidden, workers=1)
    """
    Path("script.py").write_text(SCRIPT + body)
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert "cannot import the function" in result.stderr.splitlines()[-1]
    assert [record["twice"][0] for record in tfr.read("out")] == list(range(0, 600, 2))


@pytest.mark.parametrize("send", ["kill", "killpg"])
@needs_signals
def test_ctrl_c_stops_busy_workers(send):
    body = """
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    tfr.copy("in", "out", map=stall, workers=2)
    """
    Path("script.py").write_text(SCRIPT + body)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "script.py"], start_new_session=True, **pipes) as child:
        assert child.stdout.readline().startswith("started")
        getattr(os, send)(child.pid, signal.SIGINT)
        # The pipes close only when the workers have ended too.
        _, errors = child.communicate(timeout=60)
    assert errors.count("KeyboardInterrupt") == 1
    assert sorted(os.listdir()) == ["in", "script.py"]


def test_a_key_to_edit_may_be_only_in_records_that_are_left_out():
    tfr.write("rare", [{"id": 1}, {"id": 3, "note": "x"}])
    tfr.copy(tfr.Dataset("rare")[:1], "viewed", drop="note")
    tfr.copy("rare", "mapped", map=lambda record: None if "note" in record else {}, drop="note")
    assert ids("viewed") == ids("mapped") == [1]
