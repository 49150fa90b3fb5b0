"""Records and collate, with PyTorch's samplers and dataset wrappers."""

import os
import pickle
from operator import itemgetter

import pytest

import tfrecord_lite as tfr
from tests.frames import flipped

torch = pytest.importorskip("torch")
tfrt = pytest.importorskip("tfrecord_lite.interop.torch")
data = torch.utils.data
pytestmark = pytest.mark.extras

SCHEMA = {"id": int, "tokens": list[int], "age": int | None}
ROWS = [{"id": n, "tokens": [n] * (n % 3), "age": n % 4 or None} for n in range(60)]


@pytest.fixture
def dataset(tmp_path):
    tfr.write(tmp_path / "a", ROWS[:25], SCHEMA)
    tfr.write(tmp_path / "b", ROWS[25:], SCHEMA)
    return tfr.Dataset(tmp_path, SCHEMA)


def load(records, *arguments, **options):
    return list(data.DataLoader(records, *arguments, collate_fn=tfrt.collate, **options))


def plain(batches):
    return [{key: column.tolist() for key, column in batch.items()} for batch in batches]


def columns(*batches):
    return [{key: [ROWS[n][key] for n in numbers] for key in SCHEMA} for numbers in batches]


@pytest.mark.parametrize("workers", [0, 2])
def test_the_batches_are_those_of_batches(dataset, workers):
    view = dataset.shuffle(1)[:50]
    assert plain(load(tfrt.Records(view), 16, num_workers=workers)) == plain(tfrt.Batches(view, 16))


def test_a_sampler_may_repeat_and_reorder_positions(dataset):
    wanted = [[59, 0, 59, 24, 25], [7], [3, 3]]
    records = tfrt.Records(dataset)
    assert plain(load(records, batch_sampler=wanted)) == columns(*wanted)
    assert plain(load(records, None, sampler=wanted)) == columns(*wanted)
    assert plain([records[torch.tensor([4])], records[[-1]]]) == columns([4], [59])


def test_subset_and_concat_give_the_same_columns(dataset):
    first, second = tfrt.Records(dataset[:30]), tfrt.Records(dataset[30:])
    assert plain(load(data.Subset(second, [4, 1]), 2)) == columns([34, 31])
    wanted = [[58, 2, 3, 31]]
    assert plain(load(first + second, batch_sampler=wanted)) == columns(*wanted)
    with pytest.raises(ValueError, match="same transform"):
        load(first + tfrt.Records(dataset, transform=len), batch_sampler=wanted)


def test_one_record_is_a_read_only_mapping(dataset):
    records = tfrt.Records(dataset)
    record = records[5]
    assert (record["id"], record["tokens"].tolist(), list(record)) == (5, [5, 5], list(SCHEMA))
    assert [each["id"] for each in records] == [*range(60)]
    with pytest.raises(TypeError):
        record["id"] = 0


def test_the_transform_gets_each_batch_as_arrays(dataset):
    records = tfrt.Records(dataset[:3], transform=lambda batch: batch["tokens"].pad(-1).copy())
    for wrapped in (records, data.ConcatDataset([records])):
        [tokens] = load(wrapped, 3)
        assert torch.equal(tokens, torch.tensor([[-1, -1], [1, -1], [2, 2]]))


def test_after_map_a_batch_is_a_list(dataset):
    view = dataset[:3].map(itemgetter("id"))
    assert load(tfrt.Records(view), 2) == load(tfrt.Records(view[:1]) + tfrt.Records(view[1:]), 2)
    assert load(tfrt.Records(view), 2) == [[0, 1], [2]]
    assert load(tfrt.Records(view, transform=sum), 3) == [3]
    with pytest.raises(TypeError, match="whole batches"):
        tfrt.Records(view, transform=sum)[0]


def test_it_can_be_pickled_after_use(dataset):
    records = tfrt.Records(dataset)
    assert plain(load(records, 60)) == plain(load(pickle.loads(pickle.dumps(records)), 60))


def test_damaged_and_changed_files_are_errors(dataset, tmp_path):
    records = tfrt.Records(dataset)
    load(records, 60)
    (tmp_path / "a").write_bytes(flipped((tmp_path / "a").read_bytes(), 8 * 20))
    with pytest.raises(tfr.CorruptRecordError, match="a, record 0 "):
        records[[30, 0]]
    os.truncate(tmp_path / "a", 0)
    with pytest.raises(tfr.TruncatedRecordError):
        records[[3, 9]]
    tfr.write(tmp_path / "b", ROWS[:35], SCHEMA)
    with pytest.raises(tfr.CorruptRecordError, match="rewritten"):
        records[[30, 40]]


def test_schema_mistakes_are_reported(dataset, tmp_path):
    with pytest.raises(tfr.DecodeError, match="b, record 3, key 'age'"):
        tfrt.Records(tfr.Dataset(tmp_path, {"age": int}))[[1, 28, 2]]
    with pytest.raises(ValueError, match="Did you mean 'tokens'"):
        load(tfrt.Records(tfr.Dataset(tmp_path, {"token": list[int]})), 16)


def test_bad_arguments_are_refused(dataset):
    with pytest.raises(TypeError, match=r"Dataset\(source, schema\)"):
        tfrt.Records("train.tfrecord")
    with pytest.raises(TypeError, match="NeedsTfrecordLiteCollate"):
        list(data.DataLoader(tfrt.Records(dataset), 4))
    with pytest.raises(IndexError):
        tfrt.Records(dataset)[[0, 60]]


def test_a_slice_of_records_is_a_batch(dataset):
    records = tfrt.Records(dataset, transform=itemgetter("id"))
    assert records[23:27].tolist() == [23, 24, 25, 26]
    assert records[:-3:-1].tolist() == [59, 58]
    with pytest.raises(ValueError, match="at least one"):
        records[5:5]
