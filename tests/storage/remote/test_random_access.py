import gzip
import multiprocessing
import pickle

import pytest

import tfrecord_lite as tfr
from tests.frames import framed
from tests.marks import needs_fork
from tests.storage.remote.servers import DATA, FRAME, RECORDS, large_records

pytestmark = pytest.mark.extras

ROWS = [tfr.encode({"n": number}) for number in range(300)]


def numbers(batches):
    return [number for batch in batches for number in batch["n"].tolist()]


def test_order_and_shards_are_those_of_local_files(readable, tmp_path):
    for name, rows in (("a", ROWS[:100]), ("b", ROWS[100:])):
        readable.put({f"d/{name}": framed(rows)})
        (tmp_path / name).write_bytes(framed(rows))

    def orders(source):
        dataset = pickle.loads(pickle.dumps(tfr.Dataset(source, {"n": int})))
        stream = tfr.read_batches(source, {"n": int}, shuffle=tfr.Shuffle(1), shard=(2, 3))
        return dataset[150], numbers(dataset.shuffle(1).batches(64)), numbers(stream)

    assert orders(f"{readable.url}/d") == orders(tmp_path)


def test_an_index_beside_the_file_saves_the_download(web):
    records = large_records(8)
    index = "".join(f"{number << 16} {1 << 16}\n" for number in range(len(records)))
    web.files.update({"a": framed(records), "a.idx": index.encode()})
    assert tfr.Dataset(f"{web.url}/a?token=1").record(100) == records[100]
    asked = [call.headers["Range"][6:].split("-") for call in web.requests]
    assert sum(int(last) - int(first) for first, last in asked) < len(web.files["a"]) / 2


def test_a_decompressed_copy_is_renewed_when_its_source_changes(readable, tmp_path):
    for records in (RECORDS, RECORDS[::-1]):
        readable.put({"a": gzip.compress(framed(records))})
        assert tfr.Dataset(f"{readable.url}/a", cache_dir=tmp_path).record(0) == records[0]


def test_a_replaced_file_is_noticed(readable):
    readable.put({"a": DATA})
    dataset = tfr.Dataset(f"{readable.url}/a")
    readable.put({"a": framed(RECORDS[::-1])})
    with pytest.raises(OSError, match="changed after it was opened"):
        dataset.record(5)


def test_a_range_that_is_cut_or_ignored_is_an_error(web):
    web.files["a"] = DATA
    dataset = tfr.Dataset(f"{web.url}/a")
    web.drop_at, web.drops = 5 * FRAME + 9, 1000
    with pytest.raises(OSError, match="stopping"):
        dataset.record(5)
    web.has_ranges, web.drops = False, 0
    with pytest.raises(OSError, match="ignores range requests"):
        tfr.Dataset(f"{web.url}/a").record(5)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_parent_and_child_both_keep_reading_after_a_fork(readable):
    import gc

    large = large_records(3)
    readable.put({"a": DATA, "b": framed(large)})
    dataset, stream = tfr.Dataset(f"{readable.url}/a"), tfr.read_records(f"{readable.url}/b")
    next(stream)

    def keep_reading():
        assert dataset.record(7) == RECORDS[7]
        assert list(stream) == large[1:]
        gc.collect()

    child = multiprocessing.get_context("fork").Process(target=keep_reading, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    keep_reading()
