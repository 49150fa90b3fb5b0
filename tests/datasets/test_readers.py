import io
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrecord_lite as tfr
from tests.features.wire_forms import plain
from tests.frames import Pipe, flipped, framed, starts_of, until_error

SCHEMA = {"n": int}
PAYLOADS = [tfr.encode({"n": n}) for n in range(100)]
DAMAGED = flipped(framed(PAYLOADS), 8 * (starts_of(PAYLOADS)[41] - 6))
READERS = {
    "records": lambda source, **o: (
        tfr.decode(payload, SCHEMA)["n"] for payload in tfr.read_records(source, **o)
    ),
    "dicts": lambda source, **o: (record["n"] for record in tfr.read(source, SCHEMA, **o)),
    "batches": lambda source, **o: chain.from_iterable(
        batch["n"] for batch in tfr.read_batches(source, SCHEMA, batch_size=32, **o)
    ),
}


@given(st.lists(st.integers(0, 50), min_size=1, max_size=4), st.integers(1, 70), st.booleans())
def test_batches_are_full_across_files(sizes, batch_size, drop_last):
    sources = [io.BytesIO(framed(PAYLOADS[:size])) for size in sizes]
    numbers = [n for size in sizes for n in range(size)]
    wanted = [numbers[start : start + batch_size] for start in range(0, len(numbers), batch_size)]
    batches = tfr.read_batches(sources, SCHEMA, batch_size=batch_size, drop_last=drop_last)
    assert [batch["n"].tolist() for batch in batches] == [
        batch for batch in wanted if len(batch) == batch_size or not drop_last
    ]


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_each_policy_in_each_reader(tmp_path, reader):
    (tmp_path / "a").write_bytes(DAMAGED)
    survivors = [n for n in range(100) if n != 40]
    delivered, error = until_error(reader(tmp_path / "a"))
    assert (delivered, error.index) == (survivors[:40], 40)
    with pytest.warns(tfr.CorruptRecordWarning, match="record 40"):
        assert list(reader(tmp_path / "a", on_corrupt="skip")) == survivors
    errors = []
    assert list(reader(Pipe(DAMAGED), on_corrupt=errors.append)) == survivors
    assert [error.index for error in errors] == [40]
    with pytest.raises(ZeroDivisionError):
        list(reader(tmp_path / "a", on_corrupt=lambda error: 1 / 0))


@pytest.mark.parametrize("reader", ["dicts", "batches"])
def test_a_decode_error_far_into_a_second_file_names_its_record(tmp_path, reader):
    tfr.write(tmp_path / "a", PAYLOADS)
    good = tfr.encode({"n": 1, "filler": bytes(1000)})
    tfr.write(tmp_path / "b", [good] * 20_001 + [tfr.encode({"n": [1, 2]}), good])
    delivered, error = until_error(READERS[reader](tmp_path))
    assert len(delivered) == 20_101
    assert (error.path, error.index, error.key) == (str(tmp_path / "b"), 20_001, "n")


def test_without_a_schema_a_key_of_two_kinds_makes_no_column():
    data = framed([tfr.encode({"x": 1})] * 40 + [tfr.encode({"x": 0.5})])
    assert len(list(tfr.read(io.BytesIO(data)))) == 41
    for batch_size in (8, 100):
        _, error = until_error(tfr.read_batches(io.BytesIO(data), batch_size=batch_size))
        assert (error.index, error.key) == (40, "x")


@pytest.mark.parametrize("reader", [tfr.read, tfr.read_batches])
@pytest.mark.parametrize("has_schema", [False, True])
def test_arrays_belong_to_the_caller(tmp_path, reader, has_schema):
    schema = {"f": tfr.FixedLen(float, (3,)), "i": list[int], "raw": tfr.Raw("uint8", (4000,))}
    records = ({"f": [n] * 3, "i": [n, 1], "raw": bytes([n % 256]) * 4000} for n in range(4000))
    tfr.write(tmp_path / "a", records, schema)
    schema = schema if has_schema else ["f", "i"]

    def arrays(item):
        return [getattr(value, "values", value) for value in item.values()]

    kept = list(reader(tmp_path / "a", schema))
    for item, fresh in zip(kept, reader(tmp_path / "a", schema), strict=True):
        for array, other in zip(arrays(item), arrays(fresh), strict=True):
            assert np.array_equal(array, other)
            array[...] = other[...] = 0


def test_verify_goes_through_every_file(tmp_path):
    for name, data in [("a", DAMAGED), ("b", b"not records"), ("c", framed(PAYLOADS)[:-1])]:
        (tmp_path / name).write_bytes(data)
    report = tfr.verify(tmp_path)
    assert (report.ok, report.records) == (False, 198)
    assert [type(error) for error in report.errors] == [
        *(tfr.CorruptRecordError, tfr.NotTFRecordError, tfr.TruncatedRecordError)
    ]
    assert tfr.verify(io.BytesIO(framed(PAYLOADS))).ok


def test_an_empty_file_and_an_empty_batch():
    assert list(tfr.read_batches(io.BytesIO(), SCHEMA)) == []
    assert plain(tfr.decode_batch([], SCHEMA)) == plain({"n": np.empty(0, np.int64)})


@pytest.mark.parametrize(
    "options", [{"batch_size": 0}, {"on_corrupt": "ignore"}, {"compression": "lz4"}]
)
def test_bad_options_fail_at_the_call(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        tfr.read_batches(io.BytesIO(), **options)
