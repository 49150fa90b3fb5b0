"""Image headers, 16-bit images, and PNGs with unusual metadata."""

import io
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import tfrecord_lite as tfr
from tfrecord_lite.features.images.headers import (
    _image_class,
    exif_orientation,
    image_header,
    is_truncated,
)
from tfrecord_lite.features.images.search import find_images, frame_pixels, images_by_key

COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max + 1, shape, dtype)


def encoded(pixels, format="png", mode=None, **options):
    stream = io.BytesIO()
    image = Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(stream, format, **options)
    return stream.getvalue()


def decoded(data, *mode, **options):
    return tfr.decode(tfr.encode({"x": data}), {"x": tfr.Image(*mode, **options)})["x"]


def chunk(name, body, crc=None):
    crc = zlib.crc32(name + body) if crc is None else crc
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", crc)


def png(pixels, before=b"", after=b""):
    """A PNG with extra chunks before and after its pixels."""
    height, width, channels = pixels.shape
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, COLOUR_TYPES[channels])
    rows = b"".join(b"\0" + row.astype(f">u{pixels.itemsize}").tobytes() for row in pixels)
    body = before + chunk(b"IDAT", zlib.compress(rows)) + after
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + body + chunk(b"IEND", b"")


def tiff(pixels, order, deflate, planar=1):
    height, width, _ = pixels.shape
    strip = pixels.astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if deflate else strip
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 134}
    tags |= {277: 3, 278: height, 279: len(strip), 284: planar}
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, n) for tag, n in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return start + entries + bytes(4) + strip


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        *[("jpeg", mode, {}) for mode in ("L", "RGB", "CMYK")],
        ("jpeg", "RGB", {"progressive": True}),
        *[("png", mode, {}) for mode in ("L", "LA", "P", "RGB", "RGBA")],
        *[("webp", mode, {"lossless": b}) for mode in ("RGB", "RGBA") for b in (False, True)],
        *[("tiff", mode, {}) for mode in ("L", "LA", "P", "RGB", "RGBA", "CMYK")],
        ("tiff", "RGB", {"big_tiff": True}),
        *[("bmp", mode, {}) for mode in ("P", "RGB")],
        *[("ppm", mode, {}) for mode in ("L", "RGB")],
        ("gif", "RGB", {}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning:PIL")  # Of a truncated TIFF.
def test_headers_of_every_format(format, mode, options):
    data = encoded(noise(21, 34, 4), format, mode, **options)
    assert image_header(data) == (format.upper(), 34, 21, mode, 8)
    assert tfr.decode(tfr.encode({"x": data}, {"x": tfr.Image()}))["x"] == [data]
    for length in range(min(len(data), 200)):
        header = image_header(data[:length])
        assert header is None or header.size in (None, (34, 21))
        assert exif_orientation(data[:length]) == 1


@pytest.mark.parametrize("stray", [b"\0\0", b"ab", b"\xff\xff", b"\xff\x00", b"\xff\xd0"])
def test_stray_bytes_between_jpeg_segments(stray):
    data = encoded(noise(21, 34, 3), "jpeg")
    data = data[:20] + stray + data[20:]
    assert image_header(data).size == (34, 21)
    assert decoded(data).shape == (21, 34, 3)
    assert not is_truncated(data)
    assert is_truncated(data[:-2])


@pytest.mark.parametrize(
    "data",
    [
        b"P1 10 20 is a part",
        b"P6",
        b"BMW" * 20,
        b"II+\0" + bytes(60),
        b"\xff\xd8\xff" + b"\xc0" * 99,
    ],
)
def test_other_bytes_are_not_images(data):
    assert image_header(data) is None


def test_only_the_rarer_formats_need_pillow(monkeypatch):
    files = {format: encoded(noise(21, 34, 3), format) for format in ("jpeg", "png", "gif", "bmp")}
    for plugin in ("Bmp", "Ppm"):
        monkeypatch.setitem(sys.modules, f"PIL.{plugin}ImagePlugin", None)
    _image_class.cache_clear()
    with pytest.raises(ImportError, match="BMP images needs pillow"):
        image_header(files.pop("bmp"))
    assert {image_header(data).size for data in files.values()} == {(34, 21)}
    assert image_header(b"P1 10 20 is a part") is None


@pytest.mark.parametrize("format", ["jpeg", "png", "webp"])
def test_exif_orientation(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(noise(21, 34, 3), format, exif=exif)
    assert exif_orientation(data) == 6
    assert decoded(data).shape == (21, 34, 3)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bit_pngs_keep_their_bits(channels):
    pixels = noise(5, 7, channels, dtype=np.uint16)
    schema = {"x": tfr.Image(None)}
    written = tfr.decode(tfr.encode({"x": pixels}, schema), schema)["x"]
    for result in (decoded(png(pixels), None), written):
        assert result.dtype == np.uint16
        np.testing.assert_array_equal(np.atleast_3d(result), pixels)
    np.testing.assert_array_equal(decoded(png(pixels))[..., 0], pixels[..., 0] >> 8)


def test_16_bit_tiff_and_ppm_keep_their_bits():
    pixels = noise(5, 7, 3, dtype=np.uint16)
    files = [tiff(pixels, order, deflate) for order in "<>" for deflate in (False, True)]
    for data in [*files, b"P6\n# comment\n7 5\n65535\n" + pixels.astype(">u2").tobytes()]:
        np.testing.assert_array_equal(decoded(data, None), pixels)


def test_a_16_bit_layout_that_would_lose_bits_is_refused():
    with pytest.raises(tfr.DecodeError, match="without losing bits"):
        decoded(tiff(noise(5, 7, 3, dtype=np.uint16), "<", deflate=True, planar=2), None)


def test_16_bit_images_count_double_towards_max_bytes():
    with pytest.raises(tfr.DecodeError, match="over max_bytes=200"):
        decoded(png(noise(5, 7, 3, dtype=np.uint16)), None, max_bytes=200)


@pytest.mark.parametrize("format", ["jpeg", "webp", "gif", "bmp"])
@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3)])
def test_8_bit_formats_refuse_16_bit_pixels(format, shape):
    with pytest.raises(tfr.EncodeError, match='format="png"'):
        tfr.encode({"x": noise(*shape, dtype=np.uint16)}, {"x": tfr.Image(None, format=format)})


@pytest.mark.parametrize(
    ("mode", "pixels"),
    [
        ("CMYK", noise(5, 7, 4)),
        ("I", -noise(5, 7, dtype=np.int32)),
        ("F", noise(5, 7) / np.float32(7)),
    ],
)
def test_tiff_keeps_arrays_of_other_modes(mode, pixels):
    schema = {"x": tfr.Image(mode, format="tiff")}
    result = tfr.decode(tfr.encode({"x": pixels}, schema), schema)["x"]
    assert result.dtype == pixels.dtype and np.array_equal(result, pixels)


@pytest.mark.parametrize(("mode", "channels"), [("CMYK", 4), ("YCbCr", 3), ("HSV", 3)])
def test_an_array_that_would_read_back_differently_is_refused(mode, channels):
    with pytest.raises(tfr.EncodeError, match="would not read back"):
        tfr.encode({"x": noise(5, 7, channels)}, {"x": tfr.Image(mode)})


UNUSUAL_CHUNKS = {
    "large profile": chunk(b"iCCP", b"name\0\0" + zlib.compress(bytes(2 << 20))),
    "large text": chunk(b"zTXt", b"name\0\0" + zlib.compress(b"a" * (2 << 20))),
    "large XMP": chunk(b"iTXt", b"name\0\1\0\0\0" + zlib.compress(b"a" * (2 << 20))),
    "bad CRC": chunk(b"tEXt", b"name\0value", crc=1),
    "short gamma": chunk(b"gAMA", b"\1"),
    "short resolution": chunk(b"pHYs", b"\1"),
    "short transparency": chunk(b"tRNS", b"\1"),
    "transparency with a bad CRC": chunk(b"tRNS", bytes(6), crc=1),
}


@pytest.mark.parametrize("where", ["before", "after"])
@pytest.mark.parametrize("name", UNUSUAL_CHUNKS)
def test_png_metadata_does_not_stop_decoding(name, where):
    pixels, limit = noise(5, 7, 3), PngImagePlugin.MAX_TEXT_CHUNK
    np.testing.assert_array_equal(decoded(png(pixels, **{where: UNUSUAL_CHUNKS[name]})), pixels)
    assert limit == PngImagePlugin.MAX_TEXT_CHUNK


def test_png_transparency_is_kept_and_damage_is_reported():
    pixels = noise(5, 7, 3)
    data = png(pixels, before=chunk(b"tRNS", pixels[0, 0].astype(">u2").tobytes()))
    assert decoded(data, "RGBA")[0, :2, 3].tolist() == [0, 255]
    with pytest.raises(tfr.DecodeError, match="damaged"):
        decoded(data[:-60])


@pytest.mark.tensorflow
def test_pngs_decode_as_in_tensorflow():
    tf = pytest.importorskip("tensorflow")

    for extra in UNUSUAL_CHUNKS.values():
        for data in (png(noise(5, 7, 3), before=extra), png(noise(5, 7, 3), after=extra)):
            np.testing.assert_array_equal(decoded(data, "RGBA"), tf.io.decode_png(data, 4))
    for channels in (1, 2, 3, 4):
        pixels = noise(50, 70, channels, dtype=np.uint16)
        [ours] = tfr.decode(tfr.encode({"x": pixels}, {"x": tfr.Image(None)}))["x"]
        np.testing.assert_array_equal(tf.io.decode_png(ours, dtype=tf.uint16), pixels)
        theirs = tf.io.encode_png(pixels).numpy()
        np.testing.assert_array_equal(np.atleast_3d(decoded(theirs, None)), pixels)


def test_found_images_give_their_exact_pixels_and_layout():
    pixels = noise(9, 12, 3, dtype=np.uint16)
    record = {"raw": pixels.tobytes(), "file": png(pixels), "rows": 9, "cols": 12, "name": "a" * 64}
    features = tfr.decode(tfr.encode(record))
    found = images_by_key(features)
    assert found.keys() == {"raw", "file"}
    assert (found["raw"].storage, found["raw"].shape) == ("raw", ("rows", "cols", 3))
    for images in found.values():
        np.testing.assert_array_equal(frame_pixels(images.frames[0]), pixels)
    assert [images.key for images in find_images(features)] == ["file"]
    [images] = find_images(features, "raw", ("cols", "rows", 6))
    assert frame_pixels(images.frames[0]).shape == (12, 9, 6)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_cutting_32_bit_pixels_to_8_bits_is_refused(dtype):
    depth = np.full((4, 6), 1000, dtype)
    data = encoded(depth, "tiff")
    for options in ({}, {"size": (2, 3)}):
        with pytest.raises(tfr.DecodeError, match=r"Image\(None\) keeps them"):
            decoded(data, **options)
    assert (decoded(data, None) == depth).all()
    assert (decoded(data, "F", size=(2, 3)) == 1000).all()


def test_a_path_in_place_of_an_image_is_explained(tmp_path):
    for path in ("cat.png", tmp_path / "cat.png"):
        with pytest.raises(tfr.EncodeError, match="read_bytes"):
            tfr.encode({"x": path}, {"x": tfr.Image()})


def test_one_number_is_not_a_size():
    with pytest.raises(ValueError, match=r"\(height, width\)"):
        tfr.fit_images([noise(4, 4)], 224)
