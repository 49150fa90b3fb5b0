"""The payload of a corrected record, which keeps what a `Sample` does not hold."""

from __future__ import annotations

from tfrecord_lite.detection.parse import text_of, values_under
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.detection.writing import features_in_stored_layout
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.decoder import decode
from tfrecord_lite.features.encoding.encoder import encode
from tfrecord_lite.features.reference_decoder import discard_unknown_fields, parse_example
from tfrecord_lite.features.values import BYTES, BytesList


def corrected_payload(original: bytes, sample: Sample) -> bytes:
    features = features_in_stored_layout(sample)
    stored = decode(original)
    # Reading decodes class text, which changes any that is not UTF-8.
    for key in features:
        if key.endswith("text") and (texts := values_under(stored, key, BYTES)):
            as_stored = {text_of(text).encode(): text for text in texts}
            as_stored |= {text: text for text in texts}
            features[key] = BytesList(as_stored.get(text, text) for text in features[key])
    payload = encode(features)
    if not discard_unknown_fields(parse_example(original)):
        return payload

    message, new = parse_example(original), parse_example(payload).context.feature
    entries = message.context.feature
    for key in set(entries) - set(new):
        del entries[key]
    for key in new:
        if kind := entries[key].WhichOneof("kind"):
            getattr(entries[key], kind).ClearField("value")
        entries[key].MergeFrom(new[key])
    merged: bytes = message.SerializeToString(deterministic=True)
    if encode(decode(merged)) != encode(decode(payload)):
        raise DecodeError(
            "a key that must change has protobuf fields that an Example does not have. To discard "
            "them, write the records again with `tfr.write(path, tfr.read(source))`."
        )
    return merged
