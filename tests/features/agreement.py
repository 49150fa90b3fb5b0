"""The batch paths against `decode`, which uses the compiled protos. The fuzzer runs this too."""

import io
from functools import cache

import tfrecord_lite as tfr
from tests.features.wire_forms import plain
from tests.frames import framed, until_error


def values_of(row):
    """A record's value or a column's row as bare lists, where absent and empty look alike."""
    if isinstance(row, tfr.FeatureList | tfr.Ragged):
        return [values_of(step) for step in row]
    if row is None:
        return []
    items = row.tolist() if hasattr(row, "tolist") else row
    return [values_of(item) if hasattr(item, "shape") else repr(item) for item in items]


def read_stream(payloads, names):
    """A stream ends with a refusal if it lacks a named key, and has a very similar one."""
    try:
        yield from tfr.read(io.BytesIO(framed(payloads)), names)
    except tfr.TFRecordError:
        raise
    except ValueError as refusal:
        absent = set(names).difference(*map(tfr.decode, payloads))
        assert any(f"No record has the key {key!r}" in str(refusal) for key in absent)


def assert_paths_agree(payloads, names=None):
    @cache  # Most tests repeat a few payloads, to reach the size of a batch.
    def decoded(payload):
        record = tfr.decode(payload, names)
        return plain(record), {key: values_of(value) for key, value in record.items()}

    both_forms, fault = until_error(map(decoded, payloads))
    records = [values for _, values in both_forms]
    streamed, error = until_error(read_stream(payloads, names))
    assert [*map(plain, streamed)] == [exact for exact, _ in both_forms]
    assert (error and error.index) == (fault and len(records))

    try:
        columns = tfr.decode_batch(payloads, names)
    except tfr.DecodeError as batch_error:
        assert "a column has one kind" in str(batch_error) or (
            fault and batch_error.index == len(records)
        )
        return
    assert fault is None
    assert set(columns) == (set(names) if names else set().union(*records))
    for key, column in columns.items():
        assert [*map(values_of, column)] == [record.get(key, []) for record in records]
