import random
import struct
import zlib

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


SIZE = (21, 13)


def small(format, mode="RGB", **options):
    return image_bytes(0, format, SIZE, mode, **options)


def png_of(chunks):
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks
    )


def black_png(width, height, bits, colour_type, interlace, pixel_bytes):
    header = struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, interlace)
    return png_of([(b"IHDR", header), (b"IDAT", zlib.compress(bytes(pixel_bytes))), (b"IEND", b"")])


def bmp(bits, body, compression=0, height=4):
    greys = b"".join(bytes([n, n, n, 0]) for n in range(256)) if bits == 8 else b""
    header = struct.pack("<IiiHHI20x", 40, 8, height, 1, bits, compression) + greys
    start = 14 + len(header)
    return b"BM" + struct.pack("<I4xI", start + len(body), start) + header + body


def originals(format):
    if format == "jpeg":
        options = [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"optimize": True}]
        return [small(format, mode, **each) for mode in ("RGB", "L", "CMYK") for each in options]
    if format == "png":
        images = [small(format, mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")]
        images += [small(format, "P", transparency=3), small(format, dpi=(72, 72))]
        # Interlaced, 5x5 grey pixels take 36 bytes.
        images += [black_png(5, 5, 8, 0, 1, size) for size in (35, 36, 37)]
        return [*images, image_bytes(0, format), black_png(1_000_001, 1, 1, 0, 0, 125_002)]
    if format == "bmp":
        images = [small(format, mode) for mode in ("1", "L", "RGB", "RGBA")]
        images += [bmp(16, bytes(64)), bmp(24, bytes(96), height=-4)]
        return [*images, bmp(8, b"\x08\x80\0\0" * 4 + b"\0\1", compression=1)]
    return [small(format), small(format, "RGBA"), small(format, lossless=True)]


def damaged(data, rng):
    at = rng.randrange(len(data) if rng.random() < 0.6 else min(len(data), 60))
    noise = rng.randbytes(rng.choice([1, 1, 2, 9]))
    return rng.choice(
        [
            data[: at + 1],
            data[: -len(noise)] or data,
            data + noise,
            data[:at] + noise + data[at:],
            data[:at] + noise + data[at + len(noise) :],
            data[:at] + data[at + len(noise) :] or data,
            data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
            data[:at] + bytes([0xFF, rng.randrange(0xC0, 0x100)]) + data[at + 2 :],
            data[:at] + data[-2:],
        ]
    )


def with_other_chunks(png, rng):
    """Damage behind valid checksums."""
    chunks, at = [], 8
    while at < len(png):
        length, name = struct.unpack_from(">I4s", png, at)
        chunks.append((name, png[at + 8 : at + 8 + length]))
        at += 12 + length
    number = rng.randrange(len(chunks))
    name, body = chunk = chunks[number]
    cut = rng.randrange(len(body) + 1)
    names = [b"tEXt", b"iCCP", b"tRNS", b"acTL", b"ABCD", b"abcd", b"PLTE", b"IDAT"]
    other = rng.choice(names), rng.randbytes(rng.choice([0, 2, 6]))
    changed = damaged(body or b"x", rng)
    if name == b"IDAT" and rng.random() < 0.5:
        changed = zlib.compress(damaged(zlib.decompress(body), rng))
    halves = (name, body[:cut]), (name, body[cut:])
    chunks[number : number + 1] = rng.choice(
        [[], [chunk] * 2, [chunk, other], halves, [halves[0], other, halves[1]]]
        + [[(name, changed)]] * 4
    )
    return png_of(chunks)


def variants(format, count, seed=0):
    rng, whole = random.Random(seed), originals(format)
    changes = [damaged, with_other_chunks] if format == "png" else [damaged]
    return whole + [rng.choice(changes)(rng.choice(whole), rng) for _ in range(count)]


def stops_tensorflow(tf, data):
    """The Object Detection API decodes like this, and needs the axes height, width and channel."""
    try:
        return tf.io.decode_image(data, channels=3).ndim != 3
    except tf.errors.InvalidArgumentError:
        return True


@pytest.mark.parametrize(
    ("format", "count"),
    [("jpeg", 1000), ("png", 1000), ("bmp", 400), ("gif", 50), ("webp", 50), ("tiff", 5)],
)
def test_check_rejects_exactly_the_images_that_stop_tensorflow(tf, tmp_path, format, count):
    images = variants(format, count)
    stopping = {index for index, data in enumerate(images) if stops_tensorflow(tf, data)}
    path = stored(tmp_path / "a", [{"image/encoded": data} for data in images])

    def rejected(decode):
        return {
            each.index
            for each in detection.check(path, decode=decode)
            # TensorFlow does not stop at a palette BMP, but gives wrong pixels.
            if each.code in ("image-undecodable", "image-unsupported")
            and "palette BMP" not in each.message
        }

    assert rejected(decode=True) == stopping
    assert rejected(decode=False) <= stopping
    if format in ("jpeg", "png", "bmp"):
        assert count / 10 < len(stopping) < count * 0.95
