"""Batches and Stream: which rank and worker gets which records, and in what order."""

import copy
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import tfrecord_lite as tfr

torch = pytest.importorskip("torch")
tfrt = pytest.importorskip("tfrecord_lite.interop.torch")
pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore:This DataLoader will create")]

SCHEMA = {"id": int}
RECORDS = 103
# A spawned worker takes seconds to start, so few tests have one.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """Files of very unequal sizes, so that a stream's workers run out at different times."""
    folder = tmp_path_factory.mktemp("records")
    bounds = [(0, 70), (70, 75), (75, RECORDS)]
    return [
        tfr.write(folder / f"part-{part}", ({"id": number} for number in range(*bounds[part])))[0]
        for part in range(3)
    ]


@pytest.fixture(scope="module")
def dataset(paths):
    return tfr.Dataset(paths, SCHEMA)


def loader(iterable, workers, **options):
    if workers:
        options["multiprocessing_context"] = START_METHOD
    return torch.utils.data.DataLoader(iterable, batch_size=None, num_workers=workers, **options)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(lists):
    return [item for each in lists for item in each]


@given(
    records=st.integers(0, RECORDS),
    world=st.integers(1, 6),
    size=st.integers(1, 20),
    remainder=st.sampled_from(["keep", "drop", "pad"]),
    drop_last=st.booleans(),
)
@example(records=103, world=2, size=17, remainder="keep", drop_last=False)
@example(records=9, world=4, size=2, remainder="keep", drop_last=False)
@example(records=3, world=4, size=2, remainder="keep", drop_last=False)
def test_ranks_take_equal_steps(dataset, records, world, size, remainder, drop_last):
    view = dataset[:records].shuffle(1)
    options = {"remainder": remainder, "drop_last": drop_last}
    iterables = [tfrt.Batches(view, size, shard=(rank, world), **options) for rank in range(world)]
    is_impossible = remainder == "keep" and records % world and (size == 1 or records < world)
    if is_impossible and not drop_last:
        for iterable in iterables:
            with pytest.raises(ValueError, match='Choose remainder="drop"'):
                ids(iterable)
        return
    ranks = [ids(iterable) for iterable in iterables]
    assert (
        {len(batches) for batches in ranks}
        == {len(iterable) for iterable in iterables}
        == {len(ranks[0])}
    )
    assert all(size >= len(batch) >= (size if drop_last else 1) for batch in flat(ranks))

    seen = flat(flat(ranks))
    if remainder != "pad":
        assert len(seen) == len(set(seen))
    if drop_last:
        assert len(seen) > records - world * size
    elif remainder == "drop":
        assert len(seen) == records - records % world
    else:
        assert set(seen) == set(range(records))
        assert len(seen) < records + world


@given(size=st.integers(1, 60), rank=st.integers(0, 1), data=st.data())
def test_resumed_batches_are_the_tail(dataset, size, rank, data):
    iterable = tfrt.Batches(dataset[: 102 + (size > 1)].shuffle(1), size, shard=(rank, 2))
    iterable.set_epoch(2)
    whole = ids(iterable)
    done = data.draw(st.integers(0, len(whole)))
    iterable.set_epoch(2, steps_done=done)
    assert ids(iterable) == whole[done:]
    assert len(iterable) == len(whole)


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_batches_do_not_depend_on_the_workers(dataset, workers):
    # This rank has one record fewer, so its last two batches are both short.
    iterable = tfrt.Batches(dataset.shuffle(1), 3, shard=(1, 2))
    alone = ids(iterable)
    assert [*map(len, alone[-3:])] == [3, 2, 1]
    persistent = loader(iterable, workers, persistent_workers=True)
    for done in range(len(alone) + 1):
        iterable.set_epoch(0, steps_done=done)
        assert ids(persistent) == alone[done:]


def test_set_epoch_is_the_shuffle_of_that_epoch(dataset):
    iterable = tfrt.Batches(dataset.shuffle(7, epoch=4), 10)
    assert ids(iterable) == ids(dataset.shuffle(7, epoch=4).batches(10))
    iterable.set_epoch(0)
    assert ids(iterable) == ids(dataset.shuffle(7, epoch=0).batches(10))


def test_set_epoch_does_not_shuffle_an_unshuffled_view(dataset):
    iterable = tfrt.Batches(dataset, 10)
    iterable.set_epoch(3)
    assert flat(ids(iterable)) == [*range(RECORDS)]


def test_a_list_of_shuffled_views_is_shuffled_in_each_epoch_like_their_sum(dataset):
    first, second = dataset[:30].shuffle(7), dataset[50:].shuffle(7)
    for both in (first + second, tfr.Dataset([first, second], {"id": int})):
        iterable = tfrt.Batches(both, 10)
        iterable.set_epoch(1)
        assert ids(iterable) == ids((first + second).shuffle(7, epoch=1).batches(10))


def test_held_out_records_stay_out_in_every_epoch(dataset):
    iterable = tfrt.Batches(dataset.shuffle(7)[:80], 10)
    first = flat(ids(iterable))
    iterable.set_epoch(1)
    assert flat(ids(iterable)) != first
    assert sorted(flat(ids(iterable))) == sorted(first)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_an_epoch_of_its_own_that_reaches_its_workers(dataset, duplicate):
    original = tfrt.Batches(dataset.shuffle(7), 50)
    iterables = [original, duplicate(original)]
    loaders = [loader(iterable, 1, persistent_workers=True) for iterable in iterables]
    assert ids(loaders[0]) == ids(loaders[1])
    for epoch, iterable in enumerate(iterables, 1):
        iterable.set_epoch(epoch)
    assert [*map(ids, loaders)] == [ids(dataset.shuffle(7, epoch).batches(50)) for epoch in (1, 2)]


def test_the_rank_from_torchrun_is_applied_once(dataset, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "4")
    own = [*range(1, RECORDS, 4)]
    assert flat(ids(tfrt.Batches(dataset, 10))) == own
    assert flat(ids(tfrt.Batches(dataset.shard(1, 4), 10))) == own
    assert flat(ids(tfrt.Batches(dataset, 10, shard=(0, 1)))) == [*range(RECORDS)]
    with pytest.raises(ValueError, match="already shard 0 of 2"):
        len(tfrt.Batches(dataset.shard(0, 2), 10))


@pytest.mark.parametrize(("world", "workers"), [(1, 3), (2, 2), (3, 0), (5, 1)])
def test_a_stream_gives_each_record_to_one_worker_of_one_rank(paths, world, workers):
    iterables = [
        tfrt.Stream(paths, SCHEMA, batch_size=8, shuffle=tfr.Shuffle(1), shard=(rank, world))
        for rank in range(world)
    ]
    seen = flat(flat(ids(loader(iterable, workers)) for iterable in iterables))
    assert seen != sorted(seen) == [*range(RECORDS)]


def test_a_stream_is_the_reader_at_that_epoch(paths):
    iterable = tfrt.Stream(paths, SCHEMA, shuffle=tfr.Shuffle(1, epoch=5))
    assert list(iterable) == list(tfr.read(paths, SCHEMA, shuffle=tfr.Shuffle(1, epoch=5)))
    iterable.set_epoch(2)
    assert list(iterable) == list(tfr.read(paths, SCHEMA, shuffle=tfr.Shuffle(1, epoch=2)))
    with pytest.raises(TypeError, match="steps="):
        len(iterable)


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"steps": 13}], ids=str)
def test_a_resumed_stream_is_the_tail(paths, workers, options):
    iterable = tfrt.Stream(paths, SCHEMA, batch_size=8, shuffle=tfr.Shuffle(1), **options)
    persistent = loader(iterable, workers, persistent_workers=workers > 0)
    first = ids(persistent)
    iterable.set_epoch(1)
    whole = ids(persistent)
    assert whole != first
    for done in range(len(whole) + 1):
        iterable.set_epoch(1, steps_done=done)
        assert ids(persistent) == whole[done:]


def test_steps_make_the_ranks_of_a_stream_equal(paths):
    for rank, own in enumerate([range(70), range(70, 75), range(75, RECORDS)]):
        steps = loader(tfrt.Stream(paths, SCHEMA, batch_size=4, steps=7, shard=(rank, 3)), 0)
        assert len(steps) == 7
        assert flat(ids(steps)) == ([*own] * 6)[:28]


def test_a_stream_applies_on_corrupt(paths, tmp_path):
    cut = tmp_path / "cut"
    cut.write_bytes(Path(paths[0]).read_bytes()[:-1])
    with pytest.raises(tfr.TruncatedRecordError, match="record 69"):
        list(tfrt.Stream(cut, SCHEMA, batch_size=8))
    errors = []
    iterable = tfrt.Stream(cut, SCHEMA, batch_size=8, on_corrupt=errors.append)
    assert (flat(ids(iterable)), len(errors)) == ([*range(69)], 1)


def test_a_streams_files_may_be_replaced_between_epochs_but_not_during_one(tmp_path):
    def write(numbers):
        tfr.write(tmp_path / "a", ({"id": number} for number in numbers), shards=2)

    write(range(10))
    stream = tfrt.Stream(tmp_path, SCHEMA, batch_size=2)
    assert sorted(flat(ids(stream))) == [*range(10)]
    write(range(10, 16))
    assert sorted(flat(ids(stream))) == [*range(10, 16)]
    batches = iter(stream)
    next(batches)
    write(range(20, 26))
    with pytest.raises(OSError, match="replaced"):
        list(batches)


def test_bad_arguments_are_refused(paths, dataset, tmp_path):
    with pytest.raises(TypeError, match=r"Dataset\(source, schema\)"):
        tfrt.Batches(paths[0], 8)
    with pytest.raises(ValueError, match="remainder"):
        tfrt.Batches(dataset, 8, remainder="wrap")
    with pytest.raises(FileNotFoundError):
        tfrt.Stream(tmp_path / "absent")
    with open(paths[0], "rb") as stream, pytest.raises(ValueError, match="only once"):
        tfrt.Stream(stream)
    with pytest.raises(ValueError, match="has no records"):
        list(tfrt.Stream(paths[1], steps=1, shard=(7, 8)))
    for iterable in (tfrt.Batches(dataset, 50), tfrt.Stream(paths, steps=3)):
        iterable.set_epoch(0, steps_done=4)
        with pytest.raises(ValueError, match="an epoch has 3 steps"):
            list(iterable)


@pytest.mark.skipif(START_METHOD != "fork", reason="forks the ranks")
def test_forked_ranks_share_one_dataset_but_not_its_epoch(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    iterable = tfrt.Batches(dataset.shuffle(7), 10)

    def run(rank):
        rendezvous = (tmp_path / "rendezvous").as_uri()
        torch.distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=2)
        iterable.set_epoch(rank + 1)
        torch.distributed.barrier()
        assert ids(loader(iterable, 2)) == ids(
            dataset.shuffle(7, rank + 1).shard(rank, 2).batches(10)
        )
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()

    torch.multiprocessing.start_processes(run, nprocs=2, start_method="fork")


def test_two_processes_train_on_each_record_once(tmp_path, monkeypatch):
    """The ranks are spawned, and so are their persistent workers, which have no process group."""
    script = Path(__file__).parents[2] / "examples" / "train_distributed.py"
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    subprocess.run([sys.executable, script, tmp_path], check=True)
    logs = [json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(2)]
    for first, second in zip(*logs, strict=True):
        assert first["steps"] == second["steps"] == 17
        assert sorted(first["ids"] + second["ids"]) == [*range(1025)]
    assert len({frozenset(epoch["ids"]) for epoch in logs[0]}) == 3
    assert logs[0][-1]["loss"] < logs[0][0]["loss"] / 2
