"""A `Dataset` view is a source everywhere, with its selection and its order."""

import importlib
import json
import warnings
from pathlib import Path

import numpy as np
import pytest

import tfrecord_lite as tfr
from tfrecord_lite import detection

SCHEMA = {"id": int}
FILES = ["a.tfrecord", "b.tfrecord"]


def interop(name):
    return importlib.import_module(f"tfrecord_lite.interop.{name}")


def ids(records):
    return [int(np.ravel(record["id"])[0]) for record in records]


def copy(source, output="out"):
    tfr.copy(source, output, overwrite=True)
    return ids(tfr.read(output))


def repair(source, output="out"):
    tfr.repair(source, output, overwrite=True)
    return ids(tfr.read(output))


def jsonl(source, output="out"):
    interop("jsonl").unpack(source, output, overwrite=True)
    return ids(map(json.loads, Path(output).read_text().splitlines()))


def table(source, output="out"):
    interop("table").unpack(source, output, overwrite=True)
    return [int(line) for line in Path(output).read_text("utf-8-sig").splitlines()[1:]]


def parquet(source, output="out"):
    interop("parquet").unpack(source, output, overwrite=True)
    return ids(importlib.import_module("pyarrow.parquet").read_table(output).to_pylist())


def dask(source):
    return ids(interop("dask").read(source, SCHEMA, blocksize=100).compute(scheduler="sync"))


def dask_verify(source):
    with importlib.import_module("dask").config.set(scheduler="sync"):
        return interop("dask").verify(source, blocksize=100)


def extra(function, name):
    return pytest.param(function, id=name, marks=[pytest.mark.extras, pytest.mark.newest])


def named(**functions):
    return [pytest.param(function, id=name) for name, function in functions.items()]


WRITERS = [copy, jsonl, extra(table, "table"), extra(parquet, "parquet")]
# Each gives the ids that it read.
READERS = [
    *WRITERS,
    *named(
        read=lambda source: ids(tfr.read(source)),
        read_records=lambda source: ids(map(tfr.decode, tfr.read_records(source))),
        read_batches=lambda source: [
            n for batch in tfr.read_batches(source, SCHEMA, batch_size=3) for n in batch["id"]
        ],
        dataset=lambda source: ids(tfr.Dataset(source, SCHEMA)),
    ),
    extra(lambda source: ids(interop("arrow").read(source).read_all().to_pylist()), "arrow"),
    extra(lambda source: ids(interop("torch").Stream(source, SCHEMA)), "stream"),
    extra(dask, "dask"),
]
COUNTERS = [
    *named(
        count=tfr.count,
        describe=lambda source: tfr.describe(source).records,
        verify=lambda source: tfr.verify(source).records,
        diff=lambda source: tfr.diff(source, tfr.write("empty", [])).only_in_a,
    ),
    extra(lambda source: dask_verify(source).records, "dask_verify"),
]


def both():
    return tfr.Dataset(FILES)


def compressed():
    tfr.copy(FILES, "c.gz")
    return tfr.Dataset("c.gz", cache_dir="cache")[[12, 2]]


CASES = {
    "whole": (both, [*range(20)]),
    "reversed": (lambda: both()[::-3], [19, 16, 13, 10, 7, 4, 1]),
    "repeats": (lambda: both()[[15, 2, 15, 0]], [15, 2, 15, 0]),
    "where": (lambda: both().where("id > 7")[:4], [8, 9, 10, 11]),
    "empty": (lambda: both()[:0], []),
    "sum": (lambda: tfr.Dataset(FILES[1])[:2] + tfr.Dataset(FILES[0])[:1], [10, 11, 0]),
    "list": (lambda: [tfr.Dataset(FILES[1], SCHEMA)[:1], both()[3:5]], [10, 3, 4]),
    "compressed": (compressed, [12, 2]),
    "detection": (lambda: detection.Dataset(FILES)[[11, 1]], [11, 1]),
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(FILES):
        tfr.write(name, [{"id": 10 * number + n} for n in range(10)])


def damage_record_13():
    data = bytearray(Path(FILES[1]).read_bytes())
    data[len(data) // 10 * 3 + 14] ^= 1
    Path(FILES[1]).write_bytes(data)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("read", [*READERS, repair])
def test_a_view_gives_its_records_in_its_order(read, case):
    make, expected = CASES[case]
    assert read(make()) == expected


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("count", COUNTERS)
def test_only_the_records_of_a_view_are_counted(count, case):
    make, expected = CASES[case]
    assert count(make()) == len(expected)


@pytest.mark.parametrize("entrance", [*READERS, *COUNTERS, tfr.infer_schema])
def test_a_mapped_view_is_refused_with_the_cure(entrance):
    with pytest.raises(TypeError, match=r"before the map.*map=function"):
        entrance(both().map(dict))
    assert not Path("out").exists()


@pytest.mark.parametrize("read", READERS)
def test_an_error_names_the_real_file_and_record(read):
    damage_record_13()
    assert read(both()[[14, 2]]) == [14, 2]
    with pytest.raises(tfr.CorruptRecordError) as caught:
        read(both()[[14, 13, 2]])
    assert (caught.value.path, caught.value.index) == (FILES[1], 3)


@pytest.mark.parametrize("verify", [tfr.verify, extra(dask_verify, "dask")])
def test_verify_continues_after_damage(verify):
    damage_record_13()
    report = verify(both()[::-1])
    assert report.records == 19
    assert [(error.path, error.index) for error in report.errors] == [(FILES[1], 3)]


@pytest.mark.parametrize("write", [*WRITERS, repair])
@pytest.mark.parametrize("output", FILES)
def test_an_output_never_replaces_a_file_of_the_view(write, output):
    before = Path(output).read_bytes()
    with pytest.raises(ValueError, match="would overwrite the input"):
        write(both()[:2], output)
    assert Path(output).read_bytes() == before


def test_the_reading_options_apply_to_a_view():
    view = both()[5:15]
    assert ids(tfr.read(view, where="id > 12")) == [13, 14]
    assert ids(tfr.read(view, shard=(1, 4))) == [6, 10, 14]
    assert ids(tfr.read(view, shuffle=tfr.Shuffle(1, epoch=2))) == ids(view.shuffle(1, 2))
    tfr.copy(view, "out", start=4, limit=2)
    assert ids(tfr.read("out")) == [9, 10]
    with pytest.raises(tfr.RecordTooLargeError, match=r"a\.tfrecord.*record 5"):
        tfr.count(view, max_record_bytes=3)
    damage_record_13()
    with pytest.warns(tfr.CorruptRecordWarning, match=r"b\.tfrecord.*record 3"):
        assert ids(tfr.read(view[-3:], on_corrupt="skip")) == [12, 14]


def test_a_rewritten_file_is_not_skipped_as_damage():
    view = both()[:4]
    tfr.write(FILES[0], [{"id": 50 + n} for n in range(10)])
    with pytest.raises(tfr.CorruptRecordError, match="rewritten"):
        tfr.count(view, on_corrupt="skip")


def test_a_key_that_only_other_records_have_is_no_typo():
    tfr.write("rare", [{"id": 0, "rare": 1}, {"id": 1}])
    view = tfr.Dataset("rare")[1:]
    assert tfr.infer_schema(view).keys() == {"id"}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert tfr.count(view, where="rare = 1") == 0
        assert tfr.copy(view, "out", drop=["rare"])[0].records == 1


def test_damage_outside_a_view_does_not_stop_the_search_for_a_key():
    damage_record_13()
    tfr.write("rare", [{"id": 20, "rare": 1}])
    view = tfr.Dataset([*FILES, "rare"])[:5]
    assert len(view.where("rare = 1")) == tfr.count(view, where="rare = 1") == 0


def test_a_view_is_refused_among_files():
    with pytest.raises(TypeError, match="first write its records"):
        tfr.count([both()[:2], FILES[0]])


def test_a_split_of_a_tfds_folder_is_a_view():
    tfds = interop("tfds")
    tfds.write("numbers/1.0.0", {"train": [{"id": n} for n in range(10)]}, name="numbers")
    assert copy(tfds.load("numbers/1.0.0", "train[6:9]")[::-1]) == [8, 7, 6]


@pytest.mark.extras
@pytest.mark.newest
def test_a_stream_neither_divides_a_shard_again_nor_resumes_another_view(monkeypatch):
    stream = interop("torch").Stream
    with pytest.raises(ValueError, match="files"):
        stream(both()[:5]).load_state_dict(stream(both()[5:10]).state_dict())
    monkeypatch.setattr(stream, "_process_rank", lambda self: (1, 4))
    assert (
        ids(stream(both().shard(1, 4), SCHEMA)) == ids(stream(both(), SCHEMA)) == [1, 5, 9, 13, 17]
    )
