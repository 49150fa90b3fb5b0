"""`Image(size=, fit=)`."""

import io
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
from PIL import Image

import tfrecord_lite as tfr
from tests.marks import needs_fork
from tfrecord_lite._threads import usable_cores

SIZE = (24, 32)


def smooth(height, width, seed=0, channels=3):
    coarse = np.random.default_rng(seed).integers(256, size=(channels, 6, 6), dtype=np.uint8)
    return np.dstack([Image.fromarray(c).resize((width, height), Image.BICUBIC) for c in coarse])


def encoded(pixels, format="png"):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, format, quality=95, subsampling=0)
    return stream.getvalue()


def batch_of(files, spec):
    return tfr.decode_batch([tfr.encode({"x": data}) for data in files], {"x": spec})["x"]


@pytest.fixture
def photos(tmp_path):
    """A file of 100 images that are large enough for threads, and each image at `SIZE`."""
    rng = np.random.default_rng(0)
    files = [encoded(rng.integers(256, size=(40 + n, 50, 3), dtype=np.uint8)) for n in range(100)]
    tfr.write(tmp_path / "a.tfrecord", [{"x": data} for data in files])
    schema = {"x": tfr.Image(size=SIZE)}
    return tmp_path / "a.tfrecord", np.stack(
        [record["x"] for record in tfr.read(tmp_path / "a.tfrecord", schema)]
    )


@pytest.mark.parametrize("fit", ["pad", "stretch"])
@pytest.mark.parametrize("mode", ["RGB", "L", "LA", "RGBA", "CMYK", "I;16", "I", "F"])
def test_pad_and_stretch_agree_with_fit_images(fit, mode):
    shapes = [(90, 70), (5, 9), SIZE, (1, 300), (300, 1)]
    if mode in ("I;16", "I", "F"):
        files = [encoded(smooth(*shape)[..., 0] * np.uint16(200)) for shape in shapes]
    else:
        files = [encoded(smooth(*shape, channels=4)) for shape in shapes]
    expected = tfr.fit_images(batch_of(files, tfr.Image(mode)), SIZE, fit)
    result = batch_of(files, tfr.Image(mode, size=SIZE, fit=fit))
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(result, expected, atol=1)


@pytest.mark.parametrize("is_tall", [False, True])
def test_cover_scales_to_fill_and_takes_the_centre(is_tall):
    pixels = smooth(96, 320)
    expected = np.asarray(Image.fromarray(pixels).resize((80, 24), Image.BILINEAR))[:, 24:56]
    if is_tall:
        pixels, expected = pixels.swapaxes(0, 1), expected.swapaxes(0, 1)
    [result] = batch_of([encoded(pixels)], tfr.Image(size=expected.shape[:2]))
    np.testing.assert_allclose(result, expected, atol=1)


@pytest.mark.parametrize("fit", ["cover", "pad", "stretch"])
@pytest.mark.parametrize("shape", [(201, 267), (403, 99), (1, 999), (999, 1), (3, 2)])
def test_jpeg_scaling_keeps_the_geometry(fit, shape):
    data = encoded(smooth(*shape), "jpeg")
    [pixels] = batch_of([data], tfr.Image())
    jpeg, png = batch_of([data, encoded(pixels)], tfr.Image(size=SIZE, fit=fit))
    assert np.abs(jpeg.astype(int) - png).mean() < 1.5


@pytest.mark.parametrize("format", ["png", "jpeg"])
def test_it_is_antialiased(format):
    stripes = np.tile(np.array([0, 255], np.uint8), (240, 164))
    result = batch_of([encoded(stripes, format)], tfr.Image("L", size=SIZE, fit="stretch"))
    assert result.min() > 115 and result.max() < 140


def test_a_rotated_tiff_is_resized_as_it_decodes():
    stream = io.BytesIO()
    Image.fromarray(smooth(40, 90)).save(stream, "tiff", tiffinfo={274: 6})
    expected = tfr.fit_images(batch_of([stream.getvalue()], tfr.Image()), SIZE, "pad")
    result = batch_of([stream.getvalue()], tfr.Image(size=SIZE, fit="pad"))
    np.testing.assert_array_equal(result, expected)


@pytest.mark.skipif(usable_cores() < 2, reason="one core reads without threads")
def test_batches_are_decoded_before_they_are_asked_for(photos, monkeypatch):
    opened, original = threading.Semaphore(0), Image.open

    def counting_open(*arguments, **options):
        opened.release()
        return original(*arguments, **options)

    monkeypatch.setattr(Image, "open", counting_open)
    batches = tfr.read_batches(photos[0], {"x": tfr.Image(size=SIZE)}, batch_size=10)
    for _ in range(3):
        next(batches)
    assert all(opened.acquire(timeout=60) for _ in range(50))


def test_it_works_in_every_position_of_a_schema():
    data, spec = encoded(smooth(50, 60)), tfr.Image(size=SIZE)
    steps = tfr.FeatureList([tfr.BytesList([data])] * 3)
    payloads = [
        tfr.encode({"one": data, "many": [data] * 2, "pair": [data] * 2, "steps": steps}),
        tfr.encode({"pair": [data] * 2}),
    ]
    schema = {
        "one": spec | None,
        "many": tfr.VarLen(spec),
        "pair": tfr.FixedLen(spec, 2),
        "steps": tfr.Steps(spec),
    }
    batch, record = tfr.decode_batch(payloads, schema), tfr.decode(payloads[0], schema)
    assert batch["one"][0].shape == record["one"].shape == (*SIZE, 3) and batch["one"][1] is None
    assert batch["many"].pad().shape == batch["pair"].shape == (2, 2, *SIZE, 3)
    assert batch["steps"].pad().shape[1:] == record["steps"].shape == (3, *SIZE, 3)
    assert batch_of([], spec).shape == (0, *SIZE, 3)


def test_all_readers_give_the_same_pixels_and_leave_no_threads(photos):
    path, expected = photos
    schema, threads = {"x": tfr.Image(size=SIZE)}, threading.active_count()
    dataset = tfr.Dataset(path, schema)
    for batches in (tfr.read_batches(path, schema, batch_size=16), dataset.batches(16)):
        np.testing.assert_array_equal(np.concatenate([batch["x"] for batch in batches]), expected)
    np.testing.assert_array_equal(dataset[7]["x"], expected[7])
    assert threading.active_count() == threads


@pytest.mark.parametrize(
    ("bad", "message"), [(encoded(smooth(90, 90), "jpeg")[:-400], "damaged"), (b"cat", "Use str")]
)
def test_a_bad_image_is_located_after_the_records_before_it(tmp_path, bad, message):
    files = [encoded(smooth(30, 30))] * 50
    files[41] = bad
    tfr.write(tmp_path / "a.tfrecord", [{"x": data} for data in files])
    sizes = []
    with pytest.raises(tfr.DecodeError, match=f"record 41, key 'x'.*{message}"):
        for batch in tfr.read_batches(tmp_path, {"x": tfr.Image(size=SIZE)}, batch_size=8):
            sizes.append(len(batch["x"]))
    assert sum(sizes) == 41


@needs_fork
def test_a_forked_child_and_its_parent_both_read_on(photos):
    path, expected = photos
    script = f"""
import os, sys, tfrecord_lite as tfr
batches = tfr.read_batches(sys.argv[1], {{"x": tfr.Image(size={SIZE})}}, batch_size=10)
total = sum(int(next(batches)["x"].sum()) for _ in range(4))
child = os.fork()
os.write(1, b"%d\\n" % (total + sum(int(batch["x"].sum()) for batch in batches)))
if child:
    os.waitpid(child, 0)
"""
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, timeout=120)
    assert [*map(int, result.stdout.split())] == [expected.sum()] * 2, result.stderr


@pytest.mark.extras
def test_data_loader_workers(photos):
    from torch.utils.data import DataLoader

    import tfrecord_lite.interop.torch as tfrt

    path, expected = photos
    batches = tfrt.Batches(tfr.Dataset(path, {"x": tfr.Image(size=SIZE)}), batch_size=16)
    loader = DataLoader(batches, batch_size=None, num_workers=2)
    np.testing.assert_array_equal(np.concatenate([batch["x"] for batch in loader]), expected)


def test_the_spec_prints_compares_and_pickles():
    spec = tfr.Image(size=[np.int64(24), 32], fit="pad")
    assert repr(spec) == "Image(size=(24, 32), fit='pad')"
    assert pickle.loads(pickle.dumps(spec)) == spec != tfr.Image(size=SIZE)
    # The attributes that version 1 pickled.
    old = tfr.Image.__new__(tfr.Image)
    vars(old).update(mode="RGB", format="png", max_bytes=512 << 20)
    assert old == tfr.Image() and batch_of([encoded(smooth(5, 7))], old)[0].shape == (5, 7, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 224}, r"such as \(224, 224\)"),
        ({"size": (224, 224, 3)}, r"\(height, width\)"),
        ({"size": (0, 5)}, "height must be at least 1"),
        ({"size": SIZE, "fit": "crop"}, "'cover'"),
        ({"fit": "pad"}, "needs a size"),
        ({"resample": "nearest"}, "needs a size"),
        ({"size": SIZE, "resample": "linear"}, "'bilinear'"),
        ({"size": SIZE, "mode": "P"}, 'needs resample="nearest"'),
        ({"size": SIZE, "mode": None}, "with a size, mode must be"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        tfr.Image(**options)


@pytest.mark.parametrize("mode", ["L", "P"])
@pytest.mark.parametrize("fit", ["cover", "pad", "stretch"])
def test_nearest_keeps_the_classes_of_a_mask(mode, fit):
    mask = Image.fromarray(np.random.default_rng(0).choice(np.uint8([0, 7, 200]), (50, 90)))
    if mode == "P":
        mask.putpalette(bytes(range(256))[::-1] * 3)
    mask.save(stream := io.BytesIO(), "png")
    spec = tfr.Image(mode, size=SIZE, fit=fit, resample="nearest")
    assert np.unique(batch_of([stream.getvalue()], spec)).tolist() == [0, 7, 200]
    assert "resample='nearest'" in repr(pickle.loads(pickle.dumps(spec)))


@pytest.mark.parametrize("fit", ["cover", "pad", "stretch"])
def test_fit_images_decodes_as_the_spec_does(fit):
    files = [encoded(smooth(200, 333), "jpeg"), encoded(smooth(51, 20)[..., 0])]
    expected = batch_of(files, tfr.Image(size=SIZE, fit=fit))
    np.testing.assert_array_equal(tfr.fit_images(batch_of(files, bytes), SIZE, fit), expected)


@pytest.mark.parametrize("how", ["crop", "cover", "random"])
@pytest.mark.parametrize(("format", "tolerance"), [("png", 0), ("jpeg", 3)])
def test_encoded_and_decoded_images_get_the_same_crops(how, format, tolerance):
    files = [encoded(smooth(301, 400 - 31 * n, n), format) for n in range(10)]
    first, second = (
        tfr.fit_images(images, SIZE, how, rng=np.random.default_rng(1)).astype(int)
        for images in (files, batch_of(files, tfr.Image()))
    )
    assert abs(first - second).mean(axis=(1, 2, 3)).max() <= tolerance


def random_parts(height, width, **options):
    """The top left corner and the size of 300 crops, from images that hold their coordinates."""
    grid = np.dstack(np.mgrid[:height, :width]).astype(np.float32)
    crops = tfr.fit_images(
        [grid] * 300, (64, 64), "random", rng=np.random.default_rng(0), **options
    )
    sizes = (crops[:, 48, 48] - crops[:, 16, 16]) * 2
    return crops[:, 0, 0], sizes.round()


def test_random_crops_vary_within_scale_and_ratio():
    corners, sizes = random_parts(100, 120, scale=(0.1, 0.3), ratio=(1, 2))
    shares, ratios = sizes.prod(axis=1) / 12_000, sizes[:, 1] / sizes[:, 0]
    assert (shares.min(), shares.max()) == pytest.approx((0.1, 0.3), abs=0.015)
    assert (ratios.min(), ratios.max()) == pytest.approx((1, 2), abs=0.1)
    assert corners.min(axis=0) == pytest.approx([0, 0], abs=1)
    assert (corners + sizes).max(axis=0) == pytest.approx([100, 120], abs=1)


def test_a_thin_image_gets_the_largest_crop_of_an_allowed_ratio():
    assert (random_parts(30, 300, scale=(0.5, 1))[1] == [30, 40]).all()


@pytest.mark.parametrize(
    "options", [{"scale": (8, 100)}, {"scale": 0.5}, {"ratio": (2, 1)}, {"rng": 0}], ids=str
)
def test_invalid_options_for_random_crops_are_refused(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        tfr.fit_images([smooth(9, 9)], SIZE, "random", **options)
