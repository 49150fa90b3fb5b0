import io
import multiprocessing
import os
import pickle
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrecord_lite as tfr
from tests.datasets.numbered import few_descriptors, records_of, write_numbered
from tests.frames import flipped, framed, starts_of, until_error
from tests.marks import needs_changing_open_files

SCHEMA = {"n": int, "text": str}
SIZE = 6000
PAYLOADS = [tfr.encode({"n": n, "text": "x" * (n % 50)}) for n in range(SIZE)]


def write_rows(folder):
    for name, rows in {"a": PAYLOADS[:1000], "b": [], "c": PAYLOADS[1000:]}.items():
        (folder / name).write_bytes(framed(rows))
    return tfr.Dataset(folder, SCHEMA)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("rows"))


def numbers(view):
    return [row["n"] for row in view]


def batched(view, size=64, **options):
    return [n for batch in view.batches(size, **options) for n in batch["n"].tolist()]


def test_a_dataset_is_a_sequence(dataset):
    assert isinstance(dataset, Sequence)
    assert len(dataset) == SIZE
    assert dataset[1002] == dataset[np.uint16(1002)] == {"n": 1002, "text": "xx"}
    assert dataset.record(-1) == PAYLOADS[-1]
    assert numbers(dataset) == batched(dataset) == [*range(SIZE)]
    assert numbers(reversed(dataset[:3])) == [2, 1, 0]


@pytest.mark.parametrize("wanted", [SIZE, -SIZE - 1, [0, SIZE], [-SIZE - 1], [True, False]])
def test_positions_out_of_range_are_refused(dataset, wanted):
    with pytest.raises(IndexError):
        dataset[wanted]


@pytest.mark.parametrize("wanted", ["n", 1.0, [1.5], [[1]], None])
def test_other_keys_are_refused(dataset, wanted):
    with pytest.raises(TypeError, match="indexed by"):
        dataset[wanted]


@given(st.data())
def test_views_of_views_act_like_lists(dataset, data):
    view, expected = dataset[980:1020], [*range(980, 1020)]
    for _ in range(3):
        size = len(expected)
        if size and data.draw(st.booleans()):
            wanted = data.draw(st.lists(st.integers(-size, size - 1), max_size=30))
            view, expected = view[wanted], [expected[at] for at in wanted]
        else:
            wanted = data.draw(st.slices(size))
            view, expected = view[wanted], expected[wanted]
    assert numbers(view) == batched(view, 7) == expected
    assert records_of(view) == [PAYLOADS[n] for n in expected]


def test_a_mask_selects_and_a_view_keeps_its_own_positions(dataset):
    assert numbers(dataset[:4][np.array([True, False, False, True])]) == [0, 3]
    positions = np.array([5, -1])
    view = dataset[positions]
    positions[:] = 0
    assert numbers(view) == [5, SIZE - 1]


def test_orders_never_change(dataset):
    assert numbers(dataset[:10].shuffle(7)) == [3, 9, 8, 5, 2, 1, 6, 7, 0, 4]
    assert numbers(dataset[:10].shuffle(7, epoch=1)) == [3, 9, 2, 7, 6, 5, 1, 8, 4, 0]
    assert numbers(dataset.shuffle(7)[:5]) == [2042, 3924, 386, 3231, 2186]
    assert numbers(dataset[:10].split([0.7, 0.3], seed=7)[1]) == [3, 5, 7]


def test_shuffle_is_a_permutation_however_it_is_read(dataset):
    view = dataset.shuffle(1)
    order = batched(view)
    assert sorted(order) == [*range(SIZE)] != order
    assert numbers(view) == order
    assert records_of(view) == [PAYLOADS[n] for n in order]
    assert order != batched(dataset.shuffle(0, epoch=1))


def test_every_order_is_about_as_likely(dataset):
    seen = Counter(tuple(records_of(dataset[:3].shuffle(seed))) for seed in range(1200))
    assert len(seen) == 6
    assert all(150 < count < 250 for count in seen.values())


@given(size=st.integers(0, 30), world=st.integers(1, 9))
def test_shards_partition_the_records_for_each_remainder(dataset, size, world):
    view = dataset[:size].shuffle(0)
    order = numbers(view)
    totals = {"keep": size, "drop": size // world * world, "pad": -(-size // world) * world}
    for remainder, total in totals.items():
        parts = [numbers(view.shard(rank, world, remainder)) for rank in range(world)]
        assert parts == [(order * world)[:total][rank::world] for rank in range(world)]


@given(size=st.integers(1, 60), batch_size=st.integers(1, 9), steps=st.integers(0, 9))
def test_a_resumed_run_is_the_tail_of_the_whole_one(dataset, size, batch_size, steps):
    view = dataset[:size].shuffle(3, epoch=2).shard(1, 2, remainder="pad")
    whole = [batch["n"].tolist() for batch in view.batches(batch_size)]
    resumed = view[steps * batch_size :].batches(batch_size)
    assert [batch["n"].tolist() for batch in resumed] == whole[steps:]


def test_split_holds_each_record_once(dataset):
    parts = [numbers(part) for part in dataset[:101].split([0.8, 0.1, 0, 0.1])]
    assert [*map(len, parts)] == [81, 10, 0, 10]
    assert sorted(n for part in parts for n in part) == [*range(101)]
    assert parts[0] != numbers(dataset[:101].split([0.8, 0.2], seed=1)[0])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda ds: ds.split([0.8, 0.1]), "add up to 1"),
        (lambda ds: ds.split([1.5, -0.5]), "add up to 1"),
        (lambda ds: ds.shard(2, 2), "rank"),
        (lambda ds: ds.shard(0, 2, "wrap"), "remainder"),
        (lambda ds: ds.batches(0), "batch_size"),
        (lambda ds: tfr.Dataset(io.BytesIO()), "is not seekable"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(dataset, call, words):
    with pytest.raises(ValueError, match=words):
        call(dataset)


@pytest.mark.parametrize("size", [1, 1000, 2500, 10_000])
def test_batches_have_the_size_asked_for(dataset, size):
    view = dataset.shuffle(0)[: 5 if size == 1 else None]
    whole, rest = divmod(len(view), size)
    assert [len(batch["n"]) for batch in view.batches(size, drop_last=True)] == [size] * whole
    assert [len(batch["n"]) for batch in view.batches(size)][whole:] == [rest] * bool(rest)


def test_map_applies_in_every_way_of_reading(dataset):
    view = dataset.map(itemgetter("n"))[5:10].map(str)
    assert (view[0], [*view], view.record(0)) == ("5", [*"56789"], PAYLOADS[5])
    assert [*view.batches(2)] == [["5", "6"], ["7", "8"], ["9"]]
    assert view.__getitems__([4, 0, 4]) == ["9", "5", "9"]
    assert dataset[5]["n"] == 5


@pytest.mark.parametrize("schema", [None, {"n": 0}.keys(), tfr.Example, {"n": list[int]}])
def test_any_schema_pickles_and_decodes_as_read_does(tmp_path, schema):
    (tmp_path / "a").write_bytes(framed(PAYLOADS[:3]))
    view = pickle.loads(pickle.dumps(tfr.Dataset(tmp_path, schema)))
    assert repr([*view]) == repr([view[0], view[1], view[2]]) == repr([*tfr.read(tmp_path, schema)])


def test_threads_can_share_a_dataset(dataset):
    view = dataset.shuffle(0)
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(dataset.record, range(500))] == PAYLOADS[:500]
        assert [*pool.map(batched, [view] * 4)] == [batched(view)] * 4


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("step", [1, -1])
def test_a_forked_child_continues_where_its_parent_was(dataset, step):
    if not hasattr(os, "fork"):
        pytest.skip("there is no fork here")
    batches, expected = dataset[::step].batches(100), [*range(SIZE)][::step][3000:]
    for _ in range(30):
        next(batches)

    def check():
        assert [n for batch in batches for n in batch["n"]] == expected

    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    check()
    child.join()
    assert child.exitcode == 0


def test_many_files_need_few_descriptors(tmp_path):
    for number in range(60):
        (tmp_path / f"{number:02}").write_bytes(framed(PAYLOADS[number * 100 :][:100]))
    with few_descriptors(30):
        assert sorted(batched(tfr.Dataset(tmp_path, SCHEMA).shuffle(0), 3000)) == [*range(SIZE)]


def test_reading_writes_nothing_and_survives_a_change_of_folder(tmp_path, monkeypatch):
    everything = write_numbered(tmp_path, [3, 4])
    monkeypatch.chdir(tmp_path)
    dataset = tfr.Dataset("part-*")
    monkeypatch.chdir(tmp_path.parent)
    assert records_of(dataset) == everything
    assert sorted(os.listdir(tmp_path)) == ["part-00000", "part-00001"]


@pytest.mark.parametrize("byte", [0, 9, 20, -1])
def test_damage_is_found_on_reading_and_affects_only_its_record(tmp_path, byte):
    dataset, path = write_rows(tmp_path), tmp_path / "c"
    start, end = starts_of(PAYLOADS[1000:])[77:79]
    path.write_bytes(flipped(path.read_bytes(), range(start, end)[byte] * 8))
    with pytest.raises(tfr.CorruptRecordError, match="does not match its checksum"):
        dataset[1077]
    order = np.random.default_rng(0).permutation(SIZE).tolist()
    batches, error = until_error(dataset[order].batches(64))
    assert [n for batch in batches for n in batch["n"]] == order[: order.index(1077)]
    assert (error.path, error.index, error.offset) == (str(path), 77, start)
    assert numbers(dataset[1078:]) == [*range(1078, SIZE)]


@pytest.mark.parametrize("left", [0, 50_000])
@needs_changing_open_files
def test_a_file_truncated_during_a_pass_is_an_error(tmp_path, left):
    batches = write_rows(tmp_path).shuffle(0).batches(64)
    next(batches)
    os.truncate(tmp_path / "c", left)
    _, error = until_error(batches)
    assert isinstance(error, tfr.TruncatedRecordError)


def test_a_rewritten_file_is_noticed_though_every_record_has_the_same_size(tmp_path):
    tfr.write(tmp_path / "a", [{"n": n} for n in range(50)])
    dataset = tfr.Dataset(tmp_path, {"n": int})
    tfr.write(tmp_path / "a", [{"n": n} for n in range(50, 100)])
    for read in (itemgetter(7), numbers, batched):
        with pytest.raises(tfr.CorruptRecordError, match="rewritten"):
            read(dataset)


def test_appending_leaves_the_known_records_readable(tmp_path):
    dataset = write_rows(tmp_path)
    tfr.write(tmp_path / "a", PAYLOADS[:5], append=True)
    assert batched(dataset) == [*range(SIZE)]


def test_a_decode_error_names_its_file_and_record(tmp_path):
    (tmp_path / "a").write_bytes(framed(PAYLOADS[:10]))
    (tmp_path / "b").write_bytes(framed([*PAYLOADS[:4], b""]))
    view = tfr.Dataset(tmp_path, SCHEMA)[::-1]
    for read in (itemgetter(0), numbers, batched):
        with pytest.raises(tfr.DecodeError) as caught:
            read(view)
        assert (caught.value.path, caught.value.index) == (str(tmp_path / "b"), 4)
