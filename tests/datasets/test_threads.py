import contextvars
import os
import threading
import time

import numpy as np
import pytest

import tfrecord_lite as tfr
from tfrecord_lite._threads import prefetch_map, start_thread, thread_map
from tfrecord_lite.errors import argument, argument_names

RECORDS = 60_000
pytestmark = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="sets the affinity")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("threads") / "ids"
    with tfr.Writer(path) as writer:
        writer.write_batch({"id": np.arange(RECORDS)})
    return path


@pytest.fixture
def started(monkeypatch):
    """The threads that were started, on a machine that reports eight cores."""
    threads, start = [], threading.Thread.start
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(threading.Thread, "start", lambda it: (threads.append(it), start(it)))
    return threads


@pytest.mark.parametrize(("threads", "expected"), [(0, 0), (1, 1), (6, 6), (100, 8), (None, 4)])
@pytest.mark.parametrize(
    "batches",
    [
        lambda path, threads: tfr.read_batches(path, {"id": int}, threads=threads),
        lambda path, threads: tfr.read_batches(path, {"id": int}, threads=threads, where="id >= 0"),
        lambda path, threads: tfr.Dataset(path, {"id": int}).batches(threads=threads),
    ],
)
def test_any_number_of_threads_gives_the_same_batches(path, started, batches, threads, expected):
    ids = np.concatenate([batch["id"] for batch in batches(path, threads)])
    assert (ids.tolist(), len(started)) == ([*range(RECORDS)], expected)


@pytest.mark.parametrize("spec", [tfr.Image(), tfr.Image(size=(8, 8))])
def test_no_threads_holds_for_images_too(tmp_path, started, spec):
    noise = np.random.default_rng(0).integers(256, size=(32, 128, 128, 3), dtype=np.uint8)
    tfr.write(tmp_path / "a", ({"image": image} for image in noise), {"image": tfr.Image()})
    started.clear()  # The writer had one.
    list(tfr.read_batches(tmp_path / "a", {"image": spec}, threads=0))
    assert started == []
    list(tfr.read_batches(tmp_path / "a", {"image": spec}))
    assert started


def test_a_negative_number_is_refused_at_the_call(path):
    with pytest.raises(ValueError, match="threads must be at least 0"):
        tfr.read_batches(path, threads=-1)


@pytest.mark.extras
def test_data_loader_workers_divide_the_cores(path, started):
    from torch.utils.data import DataLoader

    from tfrecord_lite.interop import torch as tfrt

    def count_threads(_):
        return sum(thread.name == "tfrecord_lite" for thread in started)

    ids = tfr.Dataset([path] * 4, {"id": int})
    batches = tfrt.Batches(ids, 8192, transform=count_threads)
    loader = DataLoader(batches, batch_size=None, num_workers=8, multiprocessing_context="fork")
    assert max(loader) == 0
    assert max(DataLoader(batches, batch_size=None)) >= 4


def test_our_threads_name_arguments_as_their_starter_does_and_no_others_do():
    def name(_=None):
        return argument("shards")

    ours, others = [], []
    with argument_names(lambda name, value: f"--{name}"):
        ours += thread_map(name, range(4))
        ours += prefetch_map(lambda: iter(range(8)), name, threads=2)
        start_thread(lambda: ours.append(name())).join()
        others.append(contextvars.Context().run(name))
    assert (ours, others) == (["--shards"] * 13, ["shards="])


def test_thread_map_keeps_the_order_and_leaves_no_call_running_after_an_error():
    running = set()

    def work(number):
        running.add(number)
        time.sleep(0.002 * (number % 3))
        running.remove(number)
        return 12 // (3 - number)

    results = thread_map(work, range(1000), threads=4)
    assert [next(results) for _ in range(3)] == [4, 6, 12]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert not running
