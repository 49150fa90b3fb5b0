import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrecord_lite as tfr
from tests.features.agreement import assert_paths_agree, values_of
from tests.features.wire_forms import ODDITIES, datasets, expected, payload, plain
from tests.frames import framed, until_error
from tfrecord_lite.features.vectorised import reader as vectorised

TYPES = {"int": int, "float": float, "bytes": bytes}


@given(datasets(ODDITIES))
def test_every_valid_wire_form_gives_the_values_that_were_written(dataset):
    layout, records, payloads = dataset
    wanted = [{key: expected(stored) for key, stored in record.items()} for record in records]
    assert plain([*map(tfr.decode, payloads)]) == plain(wanted)
    assert_paths_agree(payloads)
    assert_paths_agree(payloads, list(layout)[:1])


@given(datasets())
def test_encoding_what_was_decoded_keeps_every_key_kind_and_value(dataset):
    for encoded in set(dataset[2]):
        record = tfr.decode(encoded)
        assert plain(tfr.decode(tfr.encode(record))) == plain(record)
        assert tfr.encode(tfr.SequenceExample.FromString(encoded)) == tfr.encode(record)


@given(datasets(ODDITIES), st.data())
def test_schemas_give_the_same_by_record_and_by_batch(dataset, data):
    layout, _, payloads = dataset
    schema = {}
    for key, (kind, has_steps) in layout.items():
        element = TYPES[data.draw(st.sampled_from([kind] * 9 + list(TYPES)))]
        default = b"" if element is bytes else 7
        specs = [tfr.VarLen(element)] * 4 + [element, element | None]
        specs += [tfr.FixedLen(element, (2,), default), tfr.FixedLen(element, default=default)]
        spec = data.draw(st.sampled_from(specs))
        schema[key] = tfr.Steps(spec) if has_steps else spec

    records, fault = until_error(tfr.decode(each, schema) for each in payloads)
    streamed, error = until_error(tfr.read(io.BytesIO(framed(payloads)), schema))
    assert plain(streamed) == plain(records)
    assert (error and error.index) == (fault and len(records))
    batches, error = until_error(tfr.read_batches(io.BytesIO(framed(payloads)), schema))
    assert (error and error.index) == (fault and len(records))
    for key in schema if records else ():
        assert _flat(batches[0][key]) == _flat([record[key] for record in records])


def _flat(value):
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return [*map(_flat, value)] if isinstance(value, list | tfr.Ragged) else repr(value)


@given(datasets(), st.data())
def test_corrupted_payloads_under_valid_checksums(dataset, data):
    layout, _, payloads = dataset
    row = data.draw(st.integers(0, len(payloads) - 1))
    broken = bytearray(payloads[row])
    for _ in range(data.draw(st.integers(1, 2))):
        start = data.draw(st.integers(0, min(len(broken), 60)))
        broken[start : start + data.draw(st.integers(0, 2))] = data.draw(st.binary(max_size=2))
    payloads[row] = bytes(broken)
    assert_paths_agree(payloads)
    assert_paths_agree(payloads, list(layout)[:1])


def test_every_change_of_one_byte_in_a_small_record():
    valid = payload(
        {"i": ("int", [-1, 300]), "f": ("float", [1.0]), "b": ("bytes", [b"x", b""])},
        {"s": [("int", [1])]},
    )
    for offset, byte in enumerate(valid):
        for other in {0, 0x0A, 0x12, byte ^ 0x80, byte ^ 1} - {byte}:
            payloads = [valid] * 30 + [valid[:offset] + bytes([other]) + valid[offset + 1 :]]
            assert_paths_agree(payloads)
            assert_paths_agree(payloads, ["f"])


@given(datasets())
def test_the_canonical_form_never_needs_the_compiled_protos(dataset):
    layout, records, payloads = dataset
    if max(map(len, layout)) < 126:
        with pytest.MonkeyPatch.context() as patch:
            patch.delattr(vectorised, "canonical_form")
            patch.delattr(vectorised, "table_from_messages")
            times = 1 + vectorised.MIN_RECORDS // len(payloads)
            columns = tfr.decode_batch(payloads * times)
        for key, column in columns.items():
            wanted = [expected(record[key]) if key in record else None for record in records]
            assert [*map(values_of, column)] == [*map(values_of, wanted)] * times


def test_thousands_of_keys_and_records_that_share_none():
    wide = [tfr.encode({f"key{n}": n + row for n in range(9000)}) for row in range(17)]
    assert_paths_agree(wide, ["key0", "key8999"])
    assert_paths_agree([tfr.encode({f"key{row}": row}) for row in range(300)])


def test_long_integer_lists_of_every_width():
    rng = np.random.default_rng(0)
    for bits in (7, 14, 15, 16, 17, 21, 22, 28, 29, 56, 63):
        rows = [rng.integers(2**bits, size=size) for size in rng.integers(900, size=300)]
        rows[7] = -rows[7] if bits == 63 else rows[7]
        column = tfr.decode_batch([tfr.encode({"x": row}) for row in rows])["x"]
        assert plain(column) == [*map(plain, rows)]


@pytest.mark.parametrize("longest", [3, 40, 3000])
def test_ragged_float_lists_of_every_length(longest):
    rng = np.random.default_rng(0)
    rows = [
        rng.random(size, np.float32) for size in rng.integers(longest, size=600) ** 2 // longest
    ]
    column = tfr.decode_batch([tfr.encode({"x": row}) for row in rows], {"x": list[float]})["x"]
    assert plain(column) == [*map(plain, rows)]


@pytest.mark.parametrize("distinct", [1, 300, 100_000])
def test_words_that_repeat_or_differ_only_at_their_end(distinct):
    rng = np.random.default_rng(0)
    endings = [b"", b"\0", b"\0\0a", b"a" * 9, b"a" * 9 + b"b"]
    words = [b"%d" % n + endings[n % 7 % 5] for n in rng.integers(distinct, size=150_000).tolist()]
    words[:1024] = [b"the", b"the\0", b"", b"x" * 70] * 256
    rows = [words[start : start + 50] for start in range(0, len(words), 50)]
    column = tfr.decode_batch([tfr.encode({"x": row}) for row in rows], {"x": list[bytes]})["x"]
    assert column.values.tolist() == words


@pytest.mark.parametrize("times", [1, 20])
def test_a_key_of_several_kinds_is_read_by_record_and_refused_by_batch(times):
    features = [("int", [1, 300]), ("float", [0.5]), ("bytes", [b"a", b""]), (None, [])]
    features += [("bytes", []), ("int", [-1]), ("bytes", [b"b"])]
    payloads = [payload({"x": feature}, {"s": features}) for feature in features] + [b""]
    payloads *= times
    assert_paths_agree(payloads)
    with pytest.raises(tfr.DecodeError, match="a column has one kind") as caught:
        tfr.decode_batch(payloads, ["x"])
    assert caught.value.index == 1


@given(datasets(ODDITIES), st.data())
def test_records_that_repeat_their_keys_but_for_one(dataset, data):
    layout, _, payloads = dataset
    repeated = payloads[:1] * vectorised.MIN_RECORDS
    repeated[data.draw(st.integers(0, len(repeated) - 1))] = payloads[-1]
    assert_paths_agree(repeated)
    assert_paths_agree(repeated, list(layout)[:1])


@pytest.mark.parametrize("length", [1, 130])
def test_every_change_of_one_byte_among_uniform_records(length):
    features = {"i": ("int", [300] * length), "f": ("float", [1.0]), "b": ("bytes", [b"x"])}
    valid = payload(features, {})
    for offset in [*range(25), *range(len(valid) - 35, len(valid))]:
        for other in {0, 0x0A, 0x12, valid[offset] ^ 0x80, valid[offset] ^ 1} - {valid[offset]}:
            payloads = [valid] * 16
            payloads[8] = valid[:offset] + bytes([other]) + valid[offset + 1 :]
            assert_paths_agree(payloads)
            assert_paths_agree(payloads, ["f"])
            assert_paths_agree(payloads, ["i"])


def test_uniform_records_need_no_general_walk(monkeypatch):
    rows = [
        {"id": -(n**6), "k" * 124: n / 4, "list": np.arange(n), "text": b"x" * n, "none": None}
        for n in range(512)
    ]
    payloads = [*map(tfr.encode, rows)]
    assert_paths_agree(payloads)
    by_record = [*map(tfr.decode, payloads)]
    monkeypatch.delattr(vectorised, "_find_entries")
    for key, column in tfr.decode_batch(payloads).items():
        assert [*map(values_of, column)] == [values_of(record[key]) for record in by_record]
    assert tfr.decode_batch(payloads, {"id": int})["id"].tolist() == [row["id"] for row in rows]


@pytest.mark.parametrize("times", [1, 20, 512])
def test_a_malformed_value_matters_only_if_its_key_is_read(times):
    valid = tfr.encode({"a": [1, 2], "b": 7})
    payloads = [valid.replace(b"\x01\x02", b"\x81\x82")] * times
    assert tfr.decode_batch(payloads, {"b": int})["b"].tolist() == [7] * times
    for schema in (None, ["a"]):
        with pytest.raises(tfr.DecodeError, match="does not parse"):
            tfr.decode_batch(payloads, schema)
