import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrecord_lite as tfr
from tests.detection.records import (
    BOXES,
    LABEL,
    LABELS,
    MASK,
    OBJECT,
    TEXT,
    classes,
    corners,
    encoded,
    image_bytes,
    predictions,
    record,
    stored,
    tfds_record,
)
from tfrecord_lite import detection
from tfrecord_lite.detection import Boxes, Sample

PER_OBJECT = {
    MASK: [encoded(np.full((48, 96), value, np.uint8)) for value in (0, 255)],
    OBJECT + "keypoint/x": [0.25, 0.5, 0.75, 1],
    OBJECT + "keypoint/y": [0.5, 0.5, 0.25, 0.25],
    OBJECT + "keypoint/text": ["eye", "ear", "eye", "ear"],
    OBJECT + "view": [b"Left\0", b"Rear\0"],
    OBJECT + "class/multiclass_scores": [0, 1, 0, 0, 0.5, 0.5],
    OBJECT + "densepose/num": [3, 1],
    OBJECT + "densepose/u": [0.25, 0.5, 0.75, 1],
}


def plain(values):
    return {key: np.asarray(value, object).tolist() for key, value in values.items()}


@pytest.fixture
def rewritten(tmp_path):
    def rewrite(values, change=lambda sample: None, **options):
        (sample,) = detection.read(stored(tmp_path / "in", [values]), **options)
        change(sample)
        detection.write(tmp_path / "out", [sample], **options)
        return plain(next(tfr.read(tmp_path / "out")))

    return rewrite


def keep_second(sample):
    sample.truth = sample.truth[1:]


def test_a_new_sample_has_the_keys_that_training_reads(tmp_path):
    truth = Boxes(BOXES, names=["dog", "cat"], extras={"area": [3, 4], "is_crowd": [False, True]})
    sample = Sample(image_bytes(), truth=truth, filename="a.jpg", source_id="7", features={"x": 1})
    assert detection.write(tmp_path / "a", [sample], label_map=LABELS) == [str(tmp_path / "a")]
    expected = {
        "image/encoded": image_bytes(),
        "image/format": "jpeg",
        "image/key/sha256": hashlib.sha256(image_bytes()).hexdigest(),
        "image/filename": "a.jpg",
        "image/source_id": "7",
        "image/width": 96,
        "image/height": 48,
        OBJECT + "area": [3.0, 4.0],
        OBJECT + "is_crowd": [0, 1],
        "x": 1,
    }
    assert [*tfr.read_records(tmp_path / "a")] == [
        tfr.encode(expected | corners(BOXES) | classes(2, 1))
    ]
    assert truth.labels is None


def test_all_that_boxes_hold_comes_back(tmp_path):
    given = {
        "labels": [1, 2],
        "names": ["cat", "dog"],
        "scores": [0.5, 1],
        "masks": np.random.default_rng(0).integers(0, 2, (2, 4, 6)),
        "keypoints": [[[0, 0.5]], [[1, 0.25]]],
        "visibility": [[1], [2]],
    }
    boxes = Boxes(BOXES, **given)
    detection.write(tmp_path / "a", [Sample(truth=boxes, predictions=boxes), Sample()], shards=1)
    full, empty = detection.read(tmp_path / "a@1")
    for name, values in given.items():
        assert np.array_equal(getattr(full.truth, name), values)
        assert np.array_equal(getattr(full.predictions, name), values)
    assert (len(empty.truth), empty.predictions) == (0, None)


def test_reading_and_writing_changes_nothing(tmp_path):
    records = [
        record(0, PER_OBJECT | predictions()),
        record(1, {MASK: np.linspace(0, 1, 2 * 48 * 96), "image/format": "jpg"}),
        record(2, {"image/width": ..., "image/height": -1, "image/key/sha256": "stale"}),
        record(3, {"image/encoded": b"", "image/format": b"", MASK: [b"", b""], LABEL: None}),
        record(4, {TEXT: [b"\xff", b""], "image/filename": "a".encode("utf-32-le")}),
        record(5, corners([[np.nan, 0, 1, 1], [9, 9, 1, np.inf]]) | {OBJECT + "odd": [1, 2, 3]}),
        record(6, corners([]) | classes() | {OBJECT + "area": np.empty(0, np.float32)}),
        record(7, {"steps": tfr.FeatureList([[1], [2, 3]]), "x": None, OBJECT + "area": [1, 2]}),
        predictions([], [], []),
        {},
    ]
    samples = list(detection.read(stored(tmp_path / "in", records)))
    assert [sample.truth.masks.shape for sample in samples[:2]] == [(2, 48, 96)] * 2
    detection.write(tmp_path / "out", samples)
    assert (tmp_path / "out").read_bytes() == (tmp_path / "in").read_bytes()


def test_filtering_keeps_every_list_aligned(rewritten):
    expected = {key: values[len(values) // 2 :] for key, values in PER_OBJECT.items()}
    expected |= {OBJECT + "densepose/u": [1.0]} | corners(BOXES[1:]) | classes(2)
    written = rewritten(record(0, PER_OBJECT), keep_second)
    assert written == plain(tfr.decode(tfr.encode(record(0, expected))))


def test_changes_in_place_are_written(rewritten):
    def change(sample):
        sample.truth.labels[0] = 3
        sample.truth.xyxyn[1, 0] = 0
        sample.truth.masks[0] = True
        sample.predictions = None
        sample.image = np.zeros((48, 96, 3), np.uint8)

    written = rewritten(record(0, PER_OBJECT | predictions()), change)
    assert (written[LABEL], written[OBJECT + "bbox/xmin"]) == ([3, 2], [0.125, 0])
    assert written[MASK] == [encoded(np.ones((48, 96), np.uint8))] * 2
    assert not any(key.startswith("image/detection") for key in written)
    assert written["image/format"] == [b"png"]
    digest = hashlib.sha256(written["image/encoded"][0]).hexdigest()
    assert written["image/key/sha256"] == [digest.encode()]


@pytest.mark.parametrize("stored_size", [{}, {"image/width": ..., "image/height": ...}])
def test_a_replaced_image_is_written_with_its_size(rewritten, stored_size):
    def change(sample):
        sample.encoded = image_bytes(size=(32, 48))

    written = rewritten(record(0, stored_size), change)
    assert (written["image/width"], written["image/height"]) == ([32], [48])


def test_filled_in_classes_are_written_unless_one_is_unknown(rewritten):
    assert rewritten(record(0, {LABEL: ...}), label_map=LABELS)[LABEL] == [1, 2]
    assert LABEL not in rewritten(record(0, {LABEL: ..., TEXT: ["cat", "x"]}), label_map=LABELS)
    assert TEXT not in rewritten(record(0, {LABEL: [1, 9], TEXT: ...}), label_map=LABELS)
    assert rewritten(predictions(), label_map=LABELS) == plain(predictions())


def test_filled_in_text_follows_changed_labels(tmp_path):
    (sample,) = detection.read(stored(tmp_path / "in", [record(0, {TEXT: ...})]), label_map=LABELS)
    sample.truth = sample.truth[::-1]
    sample.truth.labels[0] = 3
    detection.write(tmp_path / "out", [sample])
    assert next(detection.read(tmp_path / "out")).truth.names == ["owl", "cat"]


def test_another_layout_keeps_its_keys_and_gains_the_standard_ones(rewritten):
    original = plain(tfr.decode(tfr.encode(tfds_record())))
    written = rewritten(tfds_record())
    assert {key: written[key] for key in original} == original
    assert (written[OBJECT + "bbox/xmin"], written["image/encoded"]) == (
        [0.125, 0.5],
        [image_bytes()],
    )
    written = rewritten(tfds_record(), keep_second)
    assert (written["objects/bbox"], written["objects/label"]) == (
        original["objects/bbox"][4:],
        [1],
    )


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"names": ["cat", "Dog"]}, "no class 'Dog'. Did you mean 'dog'"),
        ({"labels": [1, 9]}, "no id 9"),
        ({"labels": [1]}, "labels must have shape"),
    ],
)
def test_a_refused_sample_is_named_and_nothing_is_written(tmp_path, attributes, message):
    sample = Sample(filename="a.jpg", truth=Boxes(BOXES))
    for name, value in attributes.items():
        setattr(sample.truth, name, value)
    with pytest.raises(tfr.EncodeError, match=rf"sample 1 \(a.jpg\).*{message}"):
        detection.write(tmp_path / "a", [Sample(), sample], label_map=LABELS)
    assert list(tmp_path.iterdir()) == []


KEYS = [*record(), *PER_OBJECT, *predictions(), *tfds_record(), OBJECT + "keypoint/num"]
KEYS += [OBJECT + name for name in ("area", "bbox/label", "bbox/", "keypoint/visibility", "score")]
VALUES = st.one_of(
    st.just(...),
    st.none(),
    st.lists(st.integers(-1, 4) | st.just(2**63 - 1), max_size=4).map(
        lambda values: np.array(values, np.int64)
    ),
    st.lists(st.floats(width=32), max_size=4).map(lambda values: np.array(values, np.float32)),
    st.lists(st.binary(max_size=3) | st.just(b"raw"), max_size=3).map(tfr.BytesList),
    st.integers(0, 700).map(lambda length: image_bytes()[:length]),
    st.just(tfr.FeatureList([[1], [2]])),
)


@pytest.mark.filterwarnings("error")
@given(
    st.sampled_from([{}, record(0, PER_OBJECT), tfds_record()]),
    st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=4),
)
def test_any_record_is_kept_whole_or_refused_and_reported(tmp_path, base, changes):
    values = {key: value for key, value in (base | changes).items() if value is not ...}
    path = stored(tmp_path / "in", [values])
    findings = detection.check(path, label_map=LABELS)
    try:
        samples = list(detection.read(path))
    except tfr.DecodeError:
        assert any(finding.severity == "error" and finding.index == 0 for finding in findings)
    else:
        detection.write(tmp_path / "out", samples)
        written = next(tfr.read(tmp_path / "out"))
        assert tfr.encode({key: written[key] for key in values}) == tfr.encode(values)


@pytest.mark.parametrize("values", [[0.01, 0.99], [-4.0, 0.2], [0, 1], [0.0, 255.0]])
def test_probabilities_and_logits_become_masks(values):
    boxes = detection.Boxes([[0, 0, 1, 1]], masks=[[values]])
    assert boxes.masks.tolist() == [[[False, True]]]


def test_a_new_image_needs_masks_of_its_size(tmp_path):
    truth = detection.Boxes([[0, 0, 1, 1]], labels=[1], masks=np.ones((1, 8, 8)))
    detection.write(tmp_path / "a", [detection.Sample(np.zeros((8, 8, 3), "u1"), truth=truth)])
    sample, small = next(detection.read(tmp_path / "a")), np.zeros((4, 4, 3), "u1")
    sample.image = small
    for each in (sample, detection.Sample(small, truth=sample.truth)):
        with pytest.raises(tfr.EncodeError, match="masks are 8x8, but the new image is 4x4"):
            detection.write(tmp_path / "b", [each])
    sample.truth.masks = np.ones((1, 4, 4))
    detection.write(tmp_path / "b", [sample])
    assert next(detection.read(tmp_path / "b")).truth.masks.shape == (1, 4, 4)
