"""The SIMD resizer of the `fast` extra, against Pillow."""

import io
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import tfrecord_lite as tfr
from tests.marks import needs_fork
from tfrecord_lite.features.images.editing import place_encoded
from tfrecord_lite.features.images.pixels import place_array
from tfrecord_lite.features.images.placement import place
from tfrecord_lite.features.images.simd import simd_library

pytestmark = pytest.mark.extras

# As docs/schemas.md states.
BOUND = 2
SHAPES = [(75, 100), (333, 257), (24, 32), (25, 32), (5, 9), (1, 1), (1, 3001), (3001, 2)]


def noise(shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


def encoded(pixels, format="png"):
    Image.fromarray(pixels).save(stream := io.BytesIO(), format)
    return stream.getvalue()


def decoded(files, *mode, **options):
    schema = {"x": tfr.Image(*mode, size=(24, 32), **options)}
    return tfr.decode_batch([tfr.encode({"x": data}) for data in files], schema)["x"]


@pytest.fixture
def difference(monkeypatch):
    """The largest difference between a job's results with the extra and without it."""

    def measure(job):
        assert simd_library() is not None
        fast = job()
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "cykooz_resizer", None)
            simd_library.cache_clear()
            try:
                return np.abs(fast.astype(float) - job()).max()
            finally:
                simd_library.cache_clear()

    return measure


@pytest.mark.newest
@pytest.mark.parametrize("fit", ["cover", "pad", "stretch"])
@pytest.mark.parametrize("mode", ["RGB", "L", "LA", "RGBA", "CMYK"])
def test_bilinear_is_within_the_bound(difference, mode, fit):
    files = [encoded(noise((*shape, 4))) for shape in SHAPES]
    files += [encoded(noise((*shape, 3)), "jpeg") for shape in SHAPES]
    assert 0 < difference(lambda: decoded(files, mode, fit=fit)) <= BOUND


@pytest.mark.newest
@pytest.mark.parametrize("how", ["crop", "cover", "random"])
@pytest.mark.parametrize("format", [None, "jpeg"])
def test_crops_are_within_the_bound(difference, how, format):
    shapes = [*SHAPES, *np.random.default_rng(0).integers(1, 200, (300, 2)).tolist()]
    images = [noise((*shape, 3)) for shape in shapes]
    images = [encoded(image, format) for image in images] if format else images

    def job():
        return tfr.fit_images(images, (23, 31), how, rng=np.random.default_rng(0))

    assert 0 < difference(job) <= BOUND


@pytest.mark.newest
@pytest.mark.parametrize(
    ("mode", "resample"),
    [("L", "nearest"), ("RGB", "bicubic"), ("RGB", "lanczos"), ("F", "bilinear")],
)
def test_other_filters_and_modes_do_not_depend_on_the_extra(difference, mode, resample):
    files = [encoded(noise((*shape, 3))) for shape in SHAPES]
    assert difference(lambda: decoded(files, mode, resample=resample)) == 0


@pytest.mark.newest
def test_the_resizing_that_fix_calls_does_not_depend_on_the_extra(difference):
    pixels, placement = noise((75, 100, 3)), place((100, 75), (32, 24), "cover")

    def edited():
        return np.frombuffer(place_encoded(encoded(pixels), placement, "bilinear"), np.uint8)

    assert difference(edited) == 0
    assert difference(lambda: place_array(pixels, placement)) == 0


@pytest.mark.parametrize("version", ["10.4.0", "99.0.0"])
def test_an_unsuitable_pillow_resizes_by_itself(monkeypatch, version):
    monkeypatch.setattr("PIL.__version__", version)
    assert simd_library.__wrapped__() is None


def halved(pixels):
    return tfr.fit_images([pixels], (300, 400), "stretch")


@needs_fork
def test_threads_and_a_forked_child_give_the_same_pixels():
    images = [noise((600 + n, 800, 3)) for n in range(8)]
    expected = [*map(halved, images)]
    with ThreadPoolExecutor(4) as threads:
        assert np.array_equal([*threads.map(halved, images)], expected)

    def child():
        assert np.array_equal(halved(images[0]), expected[0])

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
