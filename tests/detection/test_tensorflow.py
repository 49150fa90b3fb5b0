import numpy as np
import pytest

from tests.detection.records import (
    BOXES,
    CORNERS,
    LABEL,
    LABELS,
    MASK,
    OBJECT,
    image_bytes,
    record,
    stored,
)
from tfrecord_lite import detection

pytestmark = pytest.mark.tensorflow


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def test_tensorflow_parses_what_is_written(tf, tmp_path):
    masks = np.random.default_rng(0).integers(0, 2, (2, 48, 96))
    truth = detection.Boxes(BOXES, names=["owl", "cat"], masks=masks, extras={"area": [1, 2]})
    sample = detection.Sample(image_bytes(format="png"), truth=truth)
    (path,) = detection.write(tmp_path / "a.record", [sample], label_map=LABELS)
    spec = {f"{OBJECT}bbox/{name}": tf.io.RaggedFeature(tf.float32) for name in CORNERS} | {
        "image/encoded": tf.io.FixedLenFeature((), tf.string),
        "image/height": tf.io.FixedLenFeature((), tf.int64),
        OBJECT + "area": tf.io.RaggedFeature(tf.float32),
        LABEL: tf.io.RaggedFeature(tf.int64),
        MASK: tf.io.RaggedFeature(tf.string),
    }
    parsed = tf.io.parse_single_example(next(iter(tf.data.TFRecordDataset(path))), spec)
    assert np.stack([parsed[f"{OBJECT}bbox/{name}"] for name in CORNERS], 1).tolist() == BOXES
    assert (parsed[LABEL].numpy().tolist(), int(parsed["image/height"])) == ([3, 1], 48)
    assert np.array_equal(tf.io.decode_image(parsed["image/encoded"]), sample.image)
    assert np.array_equal([tf.io.decode_png(mask, 1)[..., 0] for mask in parsed[MASK]], masks)


def test_undecodable_means_what_tensorflow_refuses(tf, tmp_path):
    jpeg, png = image_bytes(), image_bytes(format="png")
    images = [jpeg, jpeg + b"more", jpeg[:-2], jpeg[:-500], jpeg[:100], png, png[:-500]]
    images += [png[:-12], jpeg[:20] + b"stray" + jpeg[20:], image_bytes(mode="CMYK")]
    images += [image_bytes(format=name) for name in ("bmp", "gif", "tiff", "ppm")]

    def is_refused(data):
        try:
            tf.io.decode_image(data, channels=3, expand_animations=False)
        except tf.errors.InvalidArgumentError:
            return True
        return False

    path = stored(tmp_path / "a", [record(0, {"image/encoded": data}) for data in images])
    reported = [each.index for each in detection.check(path) if each.code == "image-undecodable"]
    assert reported == [index for index, data in enumerate(images) if is_refused(data)]
