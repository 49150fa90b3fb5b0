import io
import json
import pickle
import zlib

import numpy as np
import pytest
from PIL import Image

import tfrecord_lite as tfr
from tfrecord_lite.interop import tfds

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def old(name, **content):
    """A node as TFDS 4.0 wrote it."""
    return {"type": f"tensorflow_datasets.core.features.module.{name}", "content": content}


def tensor(shape, dtype, **more):
    return old("Tensor", shape=shape, dtype=dtype, **more)


def steps(**members):
    return old("Dataset", feature=old("FeaturesDict", **members), length=None)


@pytest.fixture
def folder(tmp_path):
    def make(features, records, lengths=None, **about):
        path = tmp_path / "toy" / "1.0.0"
        path.mkdir(parents=True, exist_ok=True)
        lengths = lengths or [len(records)]
        tfr.write(path / "toy-train.tfrecord", records, shards=len(lengths))
        splits = [{"name": "train", "shardLengths": [*map(str, lengths)]}]
        (path / "dataset_info.json").write_text(
            json.dumps({"name": "toy", "splits": splits} | about)
        )
        (path / "features.json").write_text(json.dumps(old("FeaturesDict", **features)))
        return path

    return make


NUMBERS = {"x": tensor([], "int64")}, [{"x": n} for n in range(4)]


def test_the_oldest_format_of_features_json(folder):
    pixels, png = np.arange(6, dtype=np.uint8).reshape(2, 3), io.BytesIO()
    Image.fromarray(pixels).save(png, "png")
    features = {
        "image": old("Image", shape=[None, None, 1], dtype="uint8", encoding_format=None),
        "objects": steps(label=old("ClassLabel", num_classes=2), bbox=old("BBoxFeature")),
        "rows": old("Sequence", feature=old("Sequence", feature=old("Text"))),
        "wide": tensor([None, None], "float64", encoding="zlib"),
    }
    record = {
        "image": png.getvalue(),
        "objects/label": [1],
        "objects/bbox": [0, 0.25, 0.5, 1],
        "rows/ragged_flat_values": ["a", "é"],
        "rows/ragged_row_lengths_0": [0, 2],
        "wide/shape": [2, 1],
        "wide/value": zlib.compress(np.array([np.pi, 1], "<f8").tobytes()),
    }
    path = folder(features, [record])
    (path / "objects-label.labels.txt").write_bytes("\ufeffcat\r\nbig dog\r\n\r\n".encode())
    [example] = tfds.load(path, "train")
    assert example["image"].tolist() == pixels[..., None].tolist()
    assert example["objects"]["label"].tolist() == [1]
    assert example["objects"]["bbox"].tolist() == [[0, 0.25, 0.5, 1]]
    assert example["rows"] == [[], ["a", "é"]]
    assert example["wide"].tolist() == [[np.pi], [1]]
    assert example["wide"].flags.writeable
    assert tfds.info(path).class_names == {"objects/label": ["cat", "big dog"]}
    (path / "objects-label.labels.txt").write_text("cat\n")
    with pytest.raises(tfr.DecodeError, match=r"1 names, but features\.json gives"):
        tfds.info(path)


@pytest.mark.parametrize(("colour_type", "channels"), [(0, 1), (4, 2), (2, 3), (6, 4)])
def test_sixteen_bit_images_keep_their_low_bytes(folder, colour_type, channels):
    def chunk(name, data):
        return (
            len(data).to_bytes(4, "big") + name + data + zlib.crc32(name + data).to_bytes(4, "big")
        )

    pixels = np.random.default_rng(0).integers(0, 2**16, (2, 2, channels), np.uint16)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    header = chunk(b"IHDR", bytes([0, 0, 0, 2, 0, 0, 0, 2, 16, colour_type, 0, 0, 0]))
    png = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    features = {
        "same": old("Image", shape=[2, 2, channels], dtype="uint16"),
        "rgb": old("Image", shape=[2, 2, 3], dtype="uint16"),
    }
    [example] = tfds.load(folder(features, [{"same": png, "rgb": png}]), "train")
    assert example["same"].dtype == np.uint16
    assert example["same"].tolist() == pixels.tolist()
    assert example["rgb"].tolist() == pixels[..., [0, 1, 2] if channels > 2 else [0] * 3].tolist()


def test_a_palette_image_with_transparency_has_four_channels(folder):
    png = io.BytesIO()
    Image.new("P", (2, 1)).save(png, "png", transparency=0)
    path = folder({"x": old("Image", shape=[None, None, None])}, [{"x": png.getvalue()}])
    assert tfds.load(path, "train")[0]["x"].tolist() == [[[0, 0, 0, 0]] * 2]


def test_it_is_a_dataset_that_pickles(folder):
    dataset = tfds.load(folder(*NUMBERS, [2, 2]), "train")
    assert isinstance(dataset, tfr.Dataset)
    assert [*pickle.loads(pickle.dumps(dataset[1:]))] == [{"x": 2}, {"x": 1}, {"x": 3}]


@pytest.mark.extras
def test_a_folder_at_a_url(folder, tmp_path):
    store = pytest.importorskip("fsspec").filesystem("memory")
    store.put(str(folder(*NUMBERS, [2, 2])), f"/{tmp_path.name}", recursive=True)
    assert [row["x"] for row in tfds.load(f"memory://{tmp_path.name}", "train")] == [0, 2, 1, 3]


def test_counts_that_disagree_are_refused_even_if_their_sum_agrees(folder):
    path = folder(*NUMBERS, [3, 1])
    with pytest.raises(tfr.DecodeError, match=r"00000-of-00002 has 2, not 3.*missing_ok=True"):
        tfds.load(path, "train")
    with pytest.warns(UserWarning, match="00000-of-00002 has 2, not 3"):
        assert len(tfds.load(path, "train", missing_ok=True)) == 4


def test_a_missing_shard_is_an_error_unless_allowed(folder):
    path = folder(*NUMBERS, [2, 2])
    (path / "toy-train.tfrecord-00000-of-00002").unlink()
    with pytest.raises(FileNotFoundError, match="00000-of-00002 is missing"):
        tfds.load(path, "train")
    with pytest.warns(UserWarning, match="has 2 records.*says 4.*Missing shards: 1 of 2"):
        assert [*tfds.load(path, "train", missing_ok=True)] == [{"x": 1}, {"x": 3}]


def test_a_template_names_the_shards(folder):
    split = {"name": "train", "numShards": "1", "filepathTemplate": "{SPLIT}_{SHARD_INDEX}.rec"}
    path = folder(*NUMBERS, splits=[split])
    (path / "toy-train.tfrecord-00000-of-00001").rename(path / "train_00000.rec")
    assert len(tfds.load(path, "train")) == 4


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ({"type": "my_project.Mesh", "content": {}}, "my_project.Mesh"),
        (old("Audio", lazy_decode=True, file_format="flac"), "Audio kept as flac"),
        (old("Hologram"), "Hologram"),
        (tensor([], "int8", encoding="lz4"), "encoding 'lz4'"),
    ],
)
def test_an_unsupported_feature_is_named_and_can_be_left_out(folder, feature, message):
    path = folder({**NUMBERS[0], "xs": steps(odd=feature)}, NUMBERS[1])
    with pytest.raises(tfr.DecodeError, match=f"key 'xs/odd'.*{message}"):
        tfds.load(path, "train")
    assert tfds.load(path, "train", features=["x"])[1] == {"x": 1}


def test_errors_name_the_splits_features_and_folders_that_exist(folder):
    path = folder(*NUMBERS)
    with pytest.raises(ValueError, match="no split 'test', only 'train'"):
        tfds.load(path, "test")
    with pytest.raises(ValueError, match="no feature 'y'"):
        tfds.load(path, "train", features=["y"])
    with pytest.raises(FileNotFoundError, match=r"one version's folder: .*1\.0\.0"):
        tfds.load(path.parent, "train")
    with pytest.raises(tfr.DecodeError, match="file format is array_record"):
        tfds.load(folder(*NUMBERS, fileFormat="array_record"), "train")
    for text in ("", "[]", "{}", '{"type": 1, "content": {}}'):
        (path / "features.json").write_text(text)
        with pytest.raises(tfr.DecodeError, match=r"features\.json: it is not in the format"):
            tfds.info(path)


NESTED = old("Sequence", feature=old("Sequence", feature=tensor([], "int64")))


@pytest.mark.parametrize(
    ("feature", "record", "message"),
    [
        (tensor([3], "int64"), {"x": [1, 2]}, "2 values do not fit"),
        (tensor([], "int64"), {"x": 0.5}, "holds float, not int64"),
        (tensor([], "uint8"), {"x": 256}, "256 does not fit uint8"),
        (tensor([], "int64"), {"y": 1}, "has no 'x'"),
        (tensor([1], "int64", encoding="zlib"), {"x": b"raw"}, "not zlib"),
        (old("Image", shape=[None, None, 3]), {"x": b"raw"}, "not an image"),
        (steps(a=old("Text"), b=old("Text")), {"x/a": ["a"], "x/b": []}, "0 rows, but 'x/a' has 1"),
        (NESTED, {"x/ragged_flat_values": [1], "x/ragged_row_lengths_0": [2**62]}, "do not fit"),
        (NESTED, {"x/ragged_flat_values": [1], "x/ragged_row_lengths_0": [2, -1]}, "negative"),
    ],
)
def test_a_record_that_does_not_fit_is_named(folder, feature, record, message):
    dataset = tfds.load(folder({"x": feature}, [record]), "train")
    with pytest.raises(tfr.DecodeError, match=f"of-00001, record 0, key 'x.*{message}"):
        dataset[0]


def test_a_real_rlds_folder(corpus):
    path = corpus / "octo-bridge-rlds"
    with pytest.warns(UserWarning, match="has 4 records.*says 25"):
        episodes = tfds.load(path, "train", missing_ok=True)
    stored = tfr.read(path / "*train*")
    for episode, record in zip(episodes, stored, strict=True):
        steps = episode["steps"]
        assert steps["action"].tolist() == record["steps/action"].reshape(10, 7).tolist()
        assert steps["is_first"].dtype == bool
        assert steps["language_instruction"][0].encode() == record["steps/language_instruction"][0]
        last = np.array(Image.open(io.BytesIO(record["steps/observation/image_0"][-1])))
        assert steps["observation"]["image_0"].shape == (10, *last.shape)
        assert (steps["observation"]["image_0"][-1] == last).all()


@pytest.fixture
def numbers(tmp_path):
    splits = {"train": range(10), "test": range(100, 103)}
    splits = {name: [{"x": x} for x in values] for name, values in splits.items()}
    tfds.write(tmp_path, splits, name="toy", shards=3)
    return tmp_path


def values(dataset):
    return [example["x"] for example in dataset]


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("train[:25%]", [0, 1]),
        ("train[25%:35%]", [2, 3]),
        ("train[-20%:]", [8, 9]),
        ("train[3:-4]", [3, 4, 5]),
        ("train[1shard]", [4, 5, 6]),
        ("train[-1shard]", [7, 8, 9]),
        (" test + train[ :1 ]+test[1:2]", [100, 101, 102, 0, 101]),
        ("all", [*range(10), 100, 101, 102]),
    ],
)
def test_split_strings(numbers, split, expected):
    assert values(tfds.load(numbers, split)) == expected


@pytest.mark.parametrize(
    ("split", "message"),
    [
        *((text, "cannot parse") for text in ("", "train+", "train[3]", "train[:101%]")),
        *((text, "cannot parse") for text in ("train[:.5]", "train[1%:2shard]", "train[::2]")),
        ("train[:11]", "has 10 records"),
        ("train[:1%]", "selects no records"),
        ("all[:1]", "cannot be sliced"),
    ],
)
def test_invalid_split_strings(numbers, split, message):
    with pytest.raises(ValueError, match=message):
        tfds.load(numbers, split)


def test_a_slice_needs_only_its_shards_and_keeps_its_records(numbers):
    (numbers / "toy-train.tfrecord-00000-of-00003").unlink()
    assert values(tfds.load(numbers, "train[80%:]")) == [8, 9]
    with pytest.warns(UserWarning, match="Missing shards: 1 of 2"):
        assert values(tfds.load(numbers, "train[:60%]", missing_ok=True)) == [4, 5]
    with pytest.warns(UserWarning, match=r"'train\[:1%\]' has no records"):
        assert values(tfds.load(numbers, "train[:1%]+test[:1]")) == [100]


def test_a_folder_without_shard_lengths_is_sliced_by_its_records(folder):
    path = folder(*NUMBERS, splits=[{"name": "train", "numShards": "1"}])
    assert values(tfds.load(path, "train[50%:]")) == [2, 3]


def test_undecoded_images_are_their_bytes(folder):
    features = {"image": old("Image"), "video": old("Video"), "steps": steps(image=old("Image"))}
    path = folder(features, [{"image": b"a", "video": [b"b", b"c"], "steps/image": [b"d"]}])
    [example] = tfds.load(path, "train", decode_images=False)
    assert example == {"image": b"a", "video": [b"b", b"c"], "steps": {"image": [b"d"]}}


def test_empty_groups_are_kept(folder):
    empty = old("FeaturesDict")
    path = folder({"about": empty, "steps": steps(a=empty, x=old("Text"))}, [{"steps/x": "a"}])
    assert [*tfds.load(path, "train")] == [{"about": {}, "steps": {"a": {}, "x": ["a"]}}]
    assert [*tfds.load(path, "train", features=["about"])] == [{"about": {}}]


@pytest.mark.parametrize("names", [["", "a", "b"], ["a", "", "b"], ["a", "b", ""]])
@pytest.mark.parametrize("ending", ["\n", "\n\n"])
def test_an_empty_class_name_keeps_its_number(folder, names, ending):
    path = folder({"x": old("ClassLabel", num_classes=3)}, [{"x": 0}])
    (path / "x.labels.txt").write_text("\n".join(names) + ending)
    assert tfds.info(path).class_names == {"x": names}
