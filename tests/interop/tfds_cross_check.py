"""Has TensorFlow Datasets write a folder from generated data, and read local folders, offline."""

import io
import os

import numpy as np
from PIL import Image

os.environ["NO_GCE_CHECK"] = "true"

import tensorflow as tf
import tensorflow_datasets as tfds

tfds.core.utils.gcs_utils._is_gcs_disabled = True

F = tfds.features
DTYPES = ["bool", "float16", "float32", "float64"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
RNG = np.random.default_rng(0)


def numbers(shape, dtype):
    shape = [RNG.integers(1, 5) if size is None else size for size in shape]
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = np.asarray(RNG.normal(size=shape))
    return np.asarray(values > 0) if dtype.kind == "b" else values.astype(dtype)


def words():
    return str(RNG.choice(["", "a cat", "naïve"]))


# Each of these gives a feature, and a function that makes a value for it.


def tensor(shape, dtype, encoding="none"):
    feature = F.Tensor(shape=shape, dtype=np.dtype(dtype).type, encoding=encoding)
    return feature, lambda: numbers(shape, dtype)


def image(shape, dtype="uint8"):
    return F.Image(shape=shape, dtype=np.dtype(dtype).type), lambda: numbers(shape, dtype)


def image_file(mode, channels, dtype=np.uint8):
    def make():
        stream = io.BytesIO()
        Image.fromarray(numbers((3, 4, 3), "uint8")).convert(mode).save(stream, "png")
        return stream.getvalue()

    return F.Image(shape=(None, None, channels), dtype=dtype), make


def label(**options):
    return F.ClassLabel(**options), lambda: int(RNG.integers(-1, 2))


def text():
    return F.Text(), words


def group(**members):
    feature = F.FeaturesDict({name: member[0] for name, member in members.items()})
    return feature, lambda: {name: member[1]() for name, member in members.items()}


def sequence(member, length=None, minimum=0, container=F.Sequence):
    def make():
        return [member[1]() for _ in range(length or RNG.integers(minimum, 4))]

    return container(member[0], length=length), make


def features():
    box = F.BBoxFeature(), lambda: F.BBox(*sorted(RNG.random(4)))
    return group(
        scalars=group(**{d: (F.Scalar(np.dtype(d).type), tensor((), d)[1]) for d in DTYPES}),
        tensors=group(
            **{
                f"{dtype}_{encoding}": tensor((None, 2), dtype, encoding)
                for dtype in DTYPES
                for encoding in ("none", "bytes", "zlib")
                # TFDS writes these, but cannot read them.
                if dtype != "uint32" or encoding == "none"
            }
        ),
        packed_scalar=tensor((), "float64", "bytes"),
        dynamic=tensor((None, None, 2), "int16", "zlib"),
        strings=(F.Tensor(shape=(2,), dtype=np.str_), lambda: [words(), words()]),
        blob=(F.Tensor(shape=(), dtype=np.object_), lambda: b"\xff\0"),
        optional=(F.Scalar(np.int32, optional=True), lambda: [None, 3][RNG.integers(2)]),
        images=group(
            **{
                f"{dtype}_{channels}": image((None, None, channels), dtype)
                for dtype in ("uint8", "uint16")
                for channels in (1, 3, 4)
            },
            depth=image((3, 2, 1), "float32"),
            grey_as_colour=image_file("L", 3),
            palette=image_file("P", 3),
            alpha_dropped=image_file("RGBA", 3),
            widened=image_file("RGB", 3, np.uint16),
            mask=(F.LabeledImage(labels=["sky", "sea"]), image((2, 2, 1))[1]),
        ),
        jpeg=(F.Image(encoding_format="jpeg"), lambda: np.full((8, 8, 3), 128, np.uint8)),
        video=(F.Video((None, None, None, 3)), lambda: [*numbers((None, 2, 3, 3), "uint8")]),
        audio=(F.Audio(sample_rate=8000), lambda: numbers((None,), "int16").astype(np.int64)),
        nothing=(F.FeaturesDict({}), dict),
        numbered=label(num_classes=2),
        pair=(F.Translation(["de", "en"]), lambda: {"de": words(), "en": words()}),
        many=(F.TranslationVariableLanguages(["de", "en"]), lambda: {"de": ["a", "b"], "en": "c"}),
        objects=sequence(
            group(bbox=box, **{"class/label": label(names=["cat", "é"])}, name=text())
        ),
        fixed=sequence(tensor((2,), "float32"), length=3),
        dynamics=sequence(tensor((None, None), "uint8", "bytes"), length=1),
        nested=sequence(sequence(group(point=tensor((2,), "int32"), word=text()))),
        deep=sequence(sequence(sequence(tensor((), "int64")))),
        steps=sequence(
            group(
                action=tensor((3,), "float64", "zlib"),
                is_last=tensor((), "bool"),
                observation=group(image=image((2, 2, 3)), crop=image((None, None, 3)), said=text()),
                contacts=sequence(tensor((), "float32")),
            ),
            minimum=1,
            container=F.Dataset,
        ),
    )


def prepare(data_dir):
    """The folder, and what TFDS reads from its training split."""
    feature, make = features()

    class Generated(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.2.3")

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self,
                features=feature,
                disable_shuffling=True,
                description="Random values.",
                license="CC0",
                metadata=tfds.core.MetadataDict(rate=30),
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples(8), "test": self._generate_examples(2)}

        def _generate_examples(self, count):
            return ((number, make()) for number in range(count))

    builder = Generated(data_dir=data_dir)
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    builder.download_and_prepare(download_config=config)
    return builder, read(builder, "train")


def open_folder(folder):
    return tfds.builder_from_directory(folder)


def read(builder, split):
    in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    return [*map(_as_numpy, builder.as_dataset(split=split, read_config=in_order))]


def _columns(rows):
    if not isinstance(rows[0], dict):
        return rows
    return {name: _columns([row[name] for row in rows]) for name in rows[0]}


def _as_numpy(value):
    if isinstance(value, dict):
        return {name: _as_numpy(member) for name, member in value.items()}
    if isinstance(value, tf.data.Dataset):
        return _columns([*map(_as_numpy, value)])
    if isinstance(value, tf.RaggedTensor):
        return [_as_numpy(value[row]) for row in range(int(value.nrows()))]
    return value.numpy()
