import io
import os
import pickle
import time
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import tfrecord_lite as tfr
from tfrecord_lite.datasets.index import write_indexes

SCHEMA = {"id": int}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, numbers in (("a", range(60)), ("b", range(60, 100))):
        tfr.write(name, ({"id": n, "label": n % 10} for n in numbers))
    return tmp_path


def ids(records):
    return [record["id"] for record in records]


def copied(source, **options):
    tfr.copy(source, "out", overwrite=True, **options)
    return ids(tfr.read("out", SCHEMA))


def damage(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(b"\xee\xee")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"start": 58, "limit": 4}, [58, 59, 60, 61]),
        ({"start": 98}, [98, 99]),
        ({"limit": 0}, []),
        ({"sample_size": 0}, []),
        ({"where": "label = 3", "start": 5, "limit": 2}, [53, 63]),
        ({"where": "id > 96", "sample_size": 10}, [97, 98, 99]),
    ],
)
@pytest.mark.parametrize("has_index", [False, True])
def test_start_and_limit_count_the_matching_records(options, expected, has_index):
    if has_index:
        list(write_indexes(["a", "b"]))
    assert copied(["a", "b"], **options) == expected


def test_options_that_select_less_than_intended_give_a_warning():
    with pytest.warns(UserWarning, match="only 6 match"):
        assert copied("a", where="label = 3", start=6) == []
    with pytest.raises(ValueError, match="limit=2 applies first"):
        copied("a", limit=2, sample_size=5)


def test_start_uses_an_index_and_keeps_the_record_numbers():
    tfr.write("big", ({"id": n, "data": bytes(5000)} for n in range(1000)))
    damage("big", 100)
    damage("big", os.path.getsize("big") - 100)
    with pytest.raises(tfr.CorruptRecordError, match="record 0 "):
        copied(["a", "big"], start=760, limit=2)
    list(write_indexes(["a", "big"]))
    os.utime("big.idx", (time.time() + 9,) * 2)
    assert copied(["a", "big"], start=760, limit=2) == [700, 701]
    with pytest.raises(tfr.CorruptRecordError, match="record 999 "):
        copied(["a", "big"], start=760)
    with pytest.warns(tfr.CorruptRecordWarning):
        assert copied("big", start=700, limit=1, on_corrupt="skip") == [701]


def test_start_ignores_a_stale_index():
    list(write_indexes("a"))
    tfr.write("a", ({"id": n, "more": "x" * n} for n in range(50)))
    with pytest.warns(UserWarning, match="does not match its file"):
        assert copied("a", start=48) == [48, 49]


def test_a_sample_depends_only_on_the_seed_and_the_candidates(folder):
    sample = copied(["a", "b"], sample_size=5, seed=1)
    assert sample == [35, 42, 46, 57, 87]
    stream = io.BytesIO((folder / "a").read_bytes() + (folder / "b").read_bytes())
    assert copied(stream, sample_size=5, seed=1) == sample
    assert set(sample) < set(copied(["a", "b"], sample_size=9, seed=1))
    assert copied(["a", "b"], sample_size=5, seed=2) != sample
    assert set(copied("a", start=10, limit=20, sample_size=5)) < set(range(10, 30))


def test_every_record_has_the_same_chance_to_be_sampled():
    samples = [copied(["a", "b"], sample_size=20, seed=seed) for seed in range(100)]
    assert {len(set(sample)) for sample in samples} == {20}
    per_ten = Counter(number // 10 for sample in samples for number in sample)
    assert all(160 < per_ten[ten] < 240 for ten in range(10))


@pytest.mark.parametrize("job", ["rare", "sample"])
def test_memory_does_not_grow_with_the_file(job):
    tfr.write("big", ({"id": n, "label": n % 50, "data": bytes(50_000)} for n in range(4000)))
    tracemalloc.start()
    try:
        if job == "rare":
            [batch] = tfr.read_batches("big", SCHEMA, where="label = 3")
            assert len(batch["id"]) == 80
        else:
            assert tfr.copy("big", "out", sample_size=3000, overwrite=True)[0].records == 3000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < os.path.getsize("big") / 2


@pytest.mark.parametrize("options", [{}, {"shuffle": tfr.Shuffle(1)}, {"shard": (1, 3)}])
def test_where_keeps_the_order_of_every_reader(options):
    tfr.write("many", ({"id": n, "label": n % 7} for n in range(40_000)))
    expected = [n for n in ids(tfr.read("many", SCHEMA, **options)) if n % 7 == 3]
    options = options | {"where": "label = 3"}
    assert ids(tfr.read("many", SCHEMA, **options)) == expected
    assert [tfr.decode(p, SCHEMA)["id"] for p in tfr.read_records("many", **options)] == expected
    assert tfr.count("many", **options) == len(expected)
    batches = ids(tfr.read_batches("many", SCHEMA, batch_size=500, **options))
    assert {len(batch) for batch in batches[:-1]} == {500}
    assert np.concatenate(batches).tolist() == expected


def test_where_reports_damage_and_schema_errors_at_their_own_records():
    with pytest.raises(tfr.DecodeError, match="b, record 3,"):
        list(tfr.read_batches(["a", "b"], {"id": str}, where="id = 63"))
    damage("a", 20)
    with pytest.raises(tfr.CorruptRecordError):
        tfr.count("a", where="label = 0")
    errors = []
    assert tfr.count("a", where="label = 0", on_corrupt=errors.append) == 5
    assert [error.index for error in errors] == [0]


def test_views_by_condition_and_by_function():
    ds = tfr.Dataset(["a", "b"], SCHEMA)
    assert ids(ds.where("label = 3", "id > 70")) == [73, 83, 93]
    assert ids(ds[::-1].where("label = 3")[:2]) == [93, 83]
    assert ids(ds[[13, 2, 3, 13]].where("label = 3")) == [13, 3, 13]
    assert list(ds.map(lambda item: -item["id"]).where("id < 2")) == [0, -1]
    assert list(ds.map(lambda item: -item["id"]).filter(lambda n: n < -97)) == [-98, -99]
    assert len(ds[:0].where("label = 3")) == len(ds[:0].filter(bool)) == 0
    assert ids(pickle.loads(pickle.dumps(ds.filter(lambda item: item["id"] == 7)))) == [7]
    with pytest.raises(TypeError, match="use where"):
        ds.filter("label = 3")


def test_adding_datasets():
    a, b = tfr.Dataset("a", SCHEMA), tfr.Dataset("b", SCHEMA)
    assert ids(a + b) == [*range(100)]
    assert ids(a[:2] + a[1:3] + b[::-20] + a[5:2]) == [0, 1, 1, 2, 99, 79]
    assert ids(a[5:2] + a[2:4]) == [2, 3]
    both = pickle.loads(pickle.dumps(b + a))
    assert (both[39], both[40]) == ({"id": 99}, {"id": 0})
    assert ids(both.where("label = 9", "id in 9,69")) == [69, 9]
    assert sorted(np.concatenate(ids(both.shuffle(0).batches(32)))) == [*range(100)]
    assert list(a[:1].map(str) + b[:1].map(str)) == ["{'id': 0}", "{'id': 60}"]
    damage("a", 20)
    with pytest.raises(tfr.CorruptRecordError, match="a, record 0 "):
        both[40]


def test_datasets_with_different_items_cannot_be_added():
    a = tfr.Dataset("a", SCHEMA)
    with pytest.raises(ValueError, match="schemas differ"):
        a + tfr.Dataset("b", {"id": np.int32})
    with pytest.raises(ValueError, match="map functions"):
        a + a.map(str)
    with pytest.raises(ValueError, match="different classes"):
        a + type("Other", (tfr.Dataset,), {})("b", SCHEMA)
    with pytest.raises(TypeError):
        a + ids(a)


@pytest.mark.extras
@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_selects_and_resumes(workers):
    from torch.utils.data import DataLoader

    import tfrecord_lite.interop.torch as tfrt

    stream = tfrt.Stream(["a", "b"], SCHEMA, where=["label < 2", "id < 75"], batch_size=2)

    def steps():
        return [b["id"].tolist() for b in DataLoader(stream, batch_size=None, num_workers=workers)]

    whole = steps()
    assert sorted(n for step in whole for n in step) == [n for n in range(75) if n % 10 < 2]
    stream.set_epoch(0, steps_done=6)
    assert steps() == whole[6:]


@pytest.mark.extras
def test_a_sum_of_shuffled_views_is_shuffled_again_in_each_epoch():
    import tfrecord_lite.interop.torch as tfrt

    a, b = tfr.Dataset("a", SCHEMA), tfr.Dataset("b", SCHEMA)
    batches = tfrt.Batches(a.where("label = 1") + b.shuffle(0).where("label = 1"), 10)
    orders = []
    for epoch in range(3):
        batches.set_epoch(epoch)
        orders += [tuple(batch["id"].tolist()) for batch in batches]
    assert len(set(orders)) == 3
    assert all(sorted(order) == [*range(1, 100, 10)] for order in orders)
