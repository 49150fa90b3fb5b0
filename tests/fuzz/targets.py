"""What the fuzzer checks of each input."""

import contextlib
import gzip
import io
import warnings

import tfrecord_lite as tfr
from tests.features.agreement import assert_paths_agree
from tests.features.wire_forms import ODDITIES, payload
from tests.frames import Pipe, frame, framed, header, until_error

_CONTEXT = {"i": ("int", [-1, 300, 5]), "f": ("float", [1.0]), "b": ("bytes", [b"x", b""])}
_LISTS = {"s": [("int", [1]), (None, []), ("int", [2**40, 2])]}
_LONG = {"i": ("int", list(range(0, 9000, 99))), "b": ("bytes", [b"y" * 150] * 2)}
_VALID = payload(_CONTEXT, _LISTS)
_FILE = framed([b"first", b"", framed([b"inner"]), b"last"])


def check_framing(data):
    """Records and errors account for every byte. `~` splits the input into framed chunks too."""
    chunks = data.split(b"~")
    makers = [bytes, frame, lambda chunk: header(int.from_bytes(chunk[:2], "little")) + chunk[2:]]
    mixed = b"".join(makers[number % 3](chunk) for number, chunk in enumerate(chunks))
    is_compressed = mixed[:1] == b"\x1f" or (mixed[:1] and mixed[0] & 0x0F == 8)
    for source in (io.BytesIO(mixed), Pipe(mixed, 1 + len(data) % 29)):
        events = []
        with contextlib.suppress(tfr.NotTFRecordError, tfr.RecordTooLargeError):
            for record in tfr.read_records(source, on_corrupt=events.append):
                events.append(record)
            offset = 0
            for event in [] if is_compressed else events:
                is_record = isinstance(event, bytes)
                assert (
                    mixed.startswith(frame(event), offset) if is_record else event.offset == offset
                )
                offset += len(event) + 16 if is_record else event.length
            assert is_compressed or offset == len(mixed)
    delivered, error = until_error(tfr.read_records(io.BytesIO(gzip.compress(mixed, 1))))
    assert mixed.startswith(framed(delivered))
    assert (error is None) == (framed(delivered) == mixed)


def check_decoder(data):
    """The vectorised decoder agrees with the compiled protos, on both sides of its thresholds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        assert_paths_agree([data] * 24 if len(data) % 2 else [_VALID] * 14 + [data, _VALID])
        assert_paths_agree([data] * 16, ["f"])
        assert_paths_agree([_VALID] * 14 + [data, _VALID], ["f"])


TARGETS = {
    "framing": (check_framing, [_FILE, gzip.compress(_FILE) * 2, b"a~bc~\2\0de~~f", _FILE[:-5]]),
    "decoder": (
        check_decoder,
        [payload(_LONG, {}), *(payload(_CONTEXT, _LISTS, oddity) for oddity in [None, *ODDITIES])],
    ),
}
