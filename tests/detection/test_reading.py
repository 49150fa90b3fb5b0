import pickle

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.detection.records import (
    BOXES,
    LABEL,
    LABELS,
    MASK,
    OBJECT,
    TEXT,
    encoded,
    image_bytes,
    predictions,
    record,
    stored,
    tfds_record,
)
from tests.marks import needs_symlinks
from tfrecord_lite import detection


@pytest.fixture
def read_one(tmp_path):
    return lambda values, **options: next(
        detection.read(stored(tmp_path / "a.record", [values]), **options)
    )


def test_a_typical_record(read_one, tmp_path):
    sample = read_one(record(0, {"weather": "rain", OBJECT + "difficult": [0, 1]}))
    assert (sample.filename, sample.source_id, sample.width, sample.height) == (
        "0.jpg",
        "0",
        96,
        48,
    )
    assert (sample.path, sample.index) == (str(tmp_path / "a.record"), 0)
    assert (sample.encoded, sample.image.shape) == (image_bytes(), (48, 96, 3))
    assert sample.truth.xyxyn.tolist() == BOXES
    assert (sample.truth.labels.tolist(), sample.truth.names) == ([1, 2], ["cat", "dog"])
    assert sample.truth.extras["difficult"].tolist() == [0, 1]
    assert (sample.predictions, sample.features) == (None, {"weather": [b"rain"]})


def test_what_is_absent(read_one):
    sample = read_one({"image/encoded": b"", "image/width": 0})
    assert (sample.image, sample.width, sample.height, sample.filename) == (None, None, None, "")
    assert sample.truth.xyxyn.shape == (0, 4)
    sample = read_one(record(0, {"image/width": ..., "image/height": ...}))
    assert (sample.width, sample.height) == (96, 48)


def test_the_label_map_fills_in_only_what_is_missing(read_one):
    truth = read_one(record(0, {LABEL: ..., TEXT: ["owl", "bat"]}), label_map=LABELS).truth
    assert truth.labels.tolist() == [3, -1]
    truth = read_one(record(0, {LABEL: [3, 9], TEXT: tfr.BytesList()}), label_map=LABELS).truth
    assert truth.names == ["owl", ""]
    truth = read_one(record(0, {LABEL: [3, 3]}), label_map=LABELS).truth
    assert (truth.labels.tolist(), truth.names) == ([3, 3], ["cat", "dog"])
    assert read_one(record(0, {LABEL: ...})).truth.labels is None


def test_predictions(read_one):
    found = read_one(predictions(), label_map=LABELS).predictions
    assert (found.xyxyn.tolist(), found[found.scores > 0.5].names) == (BOXES, ["cat"])
    found = read_one(predictions([], [], [])).predictions
    assert len(found[found.scores > 0.5]) == 0


def test_text_that_is_not_utf8(read_one):
    changes = {"image/filename": np.array(["P_1.jpg"], "U12").tobytes(), TEXT: [b"caf\xe9", "猫"]}
    sample = read_one(record(0, changes))
    assert (sample.filename, sample.truth.names) == ("P_1.jpg", ["caf\\xe9", "猫"])


def test_raw_pixels(read_one):
    pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    values = {"image/encoded": pixels.tobytes(), "image/format": "raw"}
    assert np.array_equal(read_one(values | {"image/width": 3, "image/height": 2}).image, pixels)


@pytest.mark.parametrize("form", ["png", "float"])
def test_masks(read_one, form):
    masks = np.random.default_rng(0).integers(0, 2, (2, 48, 96), np.uint8)
    values = [*map(encoded, masks)] if form == "png" else masks.ravel().astype(np.float32)
    truth = read_one(record(0, {MASK: values})).truth
    assert np.array_equal(truth[1].masks, masks[1:])
    assert truth.masks.dtype == bool
    assert np.array_equal(truth.masks, masks)


def test_empty_masks_are_none_and_bad_images_are_located(read_one):
    assert read_one(record(0, {MASK: [b"", b""]})).truth.masks is None
    sample = read_one(record(0, {MASK: [b"no", b"no"], "image/encoded": b"no"}))
    with pytest.raises(tfr.DecodeError, match=r"a\.record, record 0, key 'image/object/mask'"):
        _ = sample.truth[0].masks
    with pytest.raises(tfr.DecodeError, match=r"a\.record, record 0, key 'image/encoded'"):
        _ = sample.image


@pytest.mark.parametrize(
    ("counts", "x"),
    [([1, 2], [[0, 0.25], [0.5, 1]]), ([1, 3], [[0, np.nan, np.nan], [0.25, 0.5, 1]])],
    ids=["num counts the labelled ones", "num divides the list"],
)
def test_keypoints(read_one, counts, x):
    lists = {"x": [0, 0.25, 0.5, 1], "y": [0.5] * 4, "visibility": [2, 0, 1, 2], "num": counts}
    truth = read_one(record(0, {f"{OBJECT}keypoint/{k}": v for k, v in lists.items()})).truth
    np.testing.assert_array_equal(truth.keypoints[..., 0], x)
    assert truth.visibility[~np.isnan(x)].tolist() == [2, 0, 1, 2]


def test_slim_and_tfds_layouts(read_one):
    slim = read_one(record(0, {LABEL: ..., TEXT: ..., OBJECT + "bbox/label": [7, 8]}))
    assert slim.truth.labels.tolist() == [7, 8]
    tfds = read_one(tfds_record())
    assert (tfds.truth.xyxyn.tolist(), tfds.truth.labels.tolist()) == (BOXES, [0, 1])
    assert (tfds.encoded, tfds.truth.extras["is_crowd"].tolist()) == (image_bytes(), [0, 1])


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (OBJECT + "bbox/ymax", [0.5], "2 xmin, 2 ymin, 2 xmax, 1 ymax"),
        (OBJECT + "bbox/xmin", [10, 20], "must hold float values"),
        (LABEL, [1, 2, 3], "3 values for 2 boxes"),
        (LABEL, ["cat", "dog"], "must hold int64 values"),
        (OBJECT + "is_crowd", [1], "1 value for 2 boxes"),
        (MASK, [0.5] * 7, "in an image of 96x48"),
        (OBJECT + "keypoint/y", [0.5], "keypoint/x has 0"),
        ("image/width", [1, 2], "must have one"),
        ("image/encoded", tfr.FeatureList([b"frame"]), "video"),
    ],
)
def test_a_faulty_record_is_a_located_error_after_the_valid_ones(tmp_path, key, value, message):
    path = stored(tmp_path / "a.record", [record(0), record(1, {key: value})])
    samples = detection.read(path)
    assert next(samples).index == 0
    with pytest.raises(tfr.DecodeError, match=message) as caught:
        next(samples)
    assert (caught.value.path, caught.value.index, caught.value.key) == (str(path), 1, key)


@pytest.mark.parametrize(
    ("filename", "source_id", "expected"),
    [
        ("a.jpg", "7", "a.jpg"),
        ("C:\\data\\a.jpg", "", "a.jpg"),
        ("a", "", "a.jpg"),
        ("gone.jpg", "7", "7.PNG"),
        ("deep.jpg", "", "x/deep.jpg"),
        ("/old/y/twin.jpg", "", "y/twin.jpg"),
        ("A.JPG", "", "a.jpg"),
        ("y%2Ftwin.jpg", "", "y/twin.jpg"),
        ("https://host/x/deep.jpg?size=2", "", "x/deep.jpg"),
        ("/data/local-files/?d=y/twin.jpg", "", "y/twin.jpg"),
        ("twin.jpg", "", None),
        ("../outside.jpg", "../outside", None),
        ("", "", None),
    ],
)
def test_images_from_a_folder(read_one, tmp_path, filename, source_id, expected):
    names = ["a.jpg", "7.PNG", "x/deep.jpg", "x/twin.jpg", "y/twin.jpg", "../outside.jpg"]
    for name in names:
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "images" / name).write_bytes(image_bytes(names.index(name)))
    values = {"image/filename": filename, "image/source_id": source_id}
    sample = read_one(values, images=tmp_path / "images")
    assert sample.encoded == (expected and image_bytes(names.index(expected)))
    assert sample.width == (expected and 96)


def test_a_missing_folder_is_an_error_at_the_call(tmp_path):
    with pytest.raises(FileNotFoundError, match="must be a folder"):
        detection.read(stored(tmp_path / "a.record", []), images=tmp_path / "gone")


def test_a_dataset_of_samples_has_views_and_pickles(tmp_path):
    path = stored(tmp_path / "a.record", [record(n, {TEXT: ...}) for n in range(6)])
    dataset = detection.Dataset(path, label_map=LABELS)
    assert isinstance(dataset, tfr.Dataset)
    view = pickle.loads(pickle.dumps(dataset[[4, 1, 2]]))
    assert [[sample.index for sample in batch] for batch in view.batches(2)] == [[4, 1], [2]]
    assert pickle.loads(pickle.dumps(view[-1])).truth.names == ["owl", "cat"]


def test_samples_are_selected_by_a_condition(tmp_path):
    path = stored(tmp_path / "a", map(record, range(3)))
    samples = detection.read(path, where="image/object/class/text = cat")
    assert [sample.index for sample in samples] == [0, 2]


def test_datasets_are_joined_only_if_they_make_samples_alike(tmp_path):
    def dataset(name, label_map):
        path = stored(tmp_path / name, [record(0, {TEXT: ...})])
        return detection.Dataset(path, label_map=label_map, images=tmp_path)

    both = dataset("a", LABELS) + dataset("b", LABELS)
    assert [sample.truth.names for sample in both] == [["cat", "dog"]] * 2
    with pytest.raises((TypeError, ValueError)):
        both + dataset("c", {1: "ant", 2: "bee"})


@pytest.mark.parametrize(("name", "is_found"), [("s3://bucket/a+b.png", True), ("a+b.png", False)])
def test_a_plus_stands_for_a_space_only_in_a_url(tmp_path, name, is_found):
    (tmp_path / "a b.png").write_bytes(image_bytes(0, "png"))
    detection.write(tmp_path / "a.record", [detection.Sample(None, filename=name)])
    (sample,) = detection.read(tmp_path / "a.record", images=tmp_path)
    assert (sample.encoded is not None) == is_found


@needs_symlinks
def test_an_image_of_another_folder_is_not_matched(tmp_path):
    frames = tmp_path / "frames"
    for folder in (tmp_path / "elsewhere", frames / "cam2"):
        folder.mkdir(parents=True)
    (tmp_path / "elsewhere/1.png").write_bytes(image_bytes())
    for link in ("cam1", "latest"):
        (frames / link).symlink_to(tmp_path / "elsewhere")
    names = ["cam2/1.png", "cam1/1.png", "1.png"]
    tfr.write(tmp_path / "a", [{"image/filename": n, "image/source_id": "1"} for n in names])
    for images in (frames, frames / "cam1"):
        found = [each.encoded for each in detection.read(tmp_path / "a", images=images)]
        assert found == [None, image_bytes(), image_bytes()]
