import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.interop.tfds_examples import assert_equal, columns, episodes, random_examples
from tfrecord_lite.interop import tfds

pytestmark = pytest.mark.tensorflow


@pytest.fixture(scope="module")
def real():
    from tests.interop import tfds_cross_check

    return tfds_cross_check


@pytest.fixture(scope="module")
def prepared(real, tmp_path_factory):
    return real.prepare(tmp_path_factory.mktemp("tfds"))


def assert_same(ours, theirs, path):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), path
        for name in theirs:
            assert_same(ours[name], theirs[name], f"{path}/{name}")
    elif isinstance(theirs, bytes):
        assert ours == (theirs if path.endswith("blob") else theirs.decode()), path
    elif isinstance(theirs, list) or isinstance(ours, list):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other, path)
    elif ours is None:
        # In a graph, TFDS gives the smallest integer for a missing value.
        assert theirs == np.iinfo(theirs.dtype).min, path
    elif isinstance(ours, np.ndarray | np.generic):
        np.testing.assert_array_equal(ours, theirs, path, strict=True)
    else:
        assert repr(ours) == repr(theirs.item()), path


def test_every_feature_has_the_value_that_tfds_reads(prepared):
    builder, expected = prepared
    examples = [*tfds.load(builder.data_dir, "train")]
    assert_same(examples, expected, "")
    assert {example["optional"] for example in examples} == {None, 3}
    assert {len(example["objects"]["name"]) for example in examples} > {0}


def test_the_older_format_that_tfds_can_still_write(prepared, tmp_path):
    builder, expected = prepared
    folder = shutil.copytree(builder.data_dir, tmp_path / "old")
    members = {name: feature.to_json() for name, feature in builder.info.features.items()}
    older = {"type": builder.info.features.to_json()["type"], "content": members}
    (folder / "features.json").write_text(json.dumps(older))
    assert_same([*tfds.load(folder, "train")], expected, "")


def test_info_agrees(prepared):
    builder, _ = prepared
    features = builder.info.features
    assert tfds.info(builder.data_dir) == tfds.Info(
        "generated",
        "1.2.3",
        {"train": 8, "test": 2},
        {
            "images/mask": features["images"]["mask"].names,
            "numbered": features["numbered"].names,
            "objects/class/label": features["objects"]["class/label"].names,
        },
    )


def test_shapes_and_types_agree(prepared):
    builder, _ = prepared

    def flat(infos, prefix=""):
        for name, each in infos.items():
            if isinstance(each, dict):
                yield from flat(each, f"{prefix}{name}/")
            else:
                dtype = np.dtype(each.np_dtype)
                yield prefix + name, (each.shape, "string" if dtype.kind in "OU" else dtype.name)

    theirs = dict(flat(builder.info.features.get_tensor_info()))
    for key, feature in tfds.info(builder.data_dir).features.items():
        # TFDS leaves the steps out of a Dataset's shapes.
        shape = feature.shape[1:] if key.startswith("steps/") else feature.shape
        assert (shape, feature.dtype) == theirs.pop(key), key
    assert not theirs


def test_a_copy_has_the_same_records_and_metadata(real, prepared, tmp_path):
    builder, expected = prepared
    source = Path(builder.data_dir)
    splits = {name: tfds.load(source, name, decode_images=False) for name in ("train", "test")}
    tfds.write(tmp_path, splits, like=source, shards=3)

    def records(folder):
        return [*map(tfr.encode, tfr.read(folder / "*-train.*"))]

    assert records(tmp_path) == records(source)
    copy = real.open_folder(tmp_path)
    assert_equal(real.read(copy, "train"), expected)
    assert copy.info.splits["test"].shard_lengths == [1, 1, 0]
    assert copy.info.splits["test"].num_bytes == builder.info.splits["test"].num_bytes
    assert copy.info.features["objects"]["class/label"].names == ["cat", "é"]
    assert (copy.info.description, copy.info.metadata["rate"]) == ("Random values.", 30)
    assert (tmp_path / "LICENSE").read_text() == "CC0"


def test_decoded_images_keep_their_pixels(real, prepared, tmp_path):
    builder, expected = prepared
    tfds.write(tmp_path, {"train": tfds.load(builder.data_dir, "train")}, like=builder.data_dir)
    assert_equal(real.read(real.open_folder(tmp_path), "train"), expected)


def test_tfds_reads_inferred_features_with_equal_values(real, tmp_path):
    tfds.write(tmp_path, {"train": episodes(), "empty": []}, name="my_robot2", shards=2)
    builder = real.open_folder(tmp_path)
    assert type(builder.info.features["steps"]).__name__ == "Dataset"
    expected = [*map(columns, episodes())]
    assert_equal(real.read(builder, "all"), expected)


def test_split_strings_select_the_same_records_in_the_same_order(real, tmp_path):
    sizes = {"train": range(50), "val-2": range(100, 107), "test": range(200, 210)}
    splits = {name: [{"x": x} for x in numbers] for name, numbers in sizes.items()}
    tfds.write(tmp_path, splits, name="numbers", shards=3)
    builder = real.open_folder(tmp_path)
    for text in ("all", "test[-3:] + train[5%:67%]+test", "val-2[1shard]+all"):
        assert_equal([*tfds.load(tmp_path, text)], real.read(builder, text))

    texts = [f"{name}[{n}%:]" for name in sizes for n in range(-100, 90, 5)]
    texts += [f"train[:{n / 2}%]" for n in range(3, 201, 7)]
    texts += ["train[10:30%]", "train[1_0:-1_7]", "train[:50]", "train[-50:1]", "train[17:34]"]
    texts += [f"train[{bounds}shard]" for bounds in ("-1", "0", ":0", ":-1", "1:9", "-2shard:3")]
    for text in texts:
        theirs = [
            example["x"]
            for each in builder.info.splits[text].file_instructions
            for example in tfr.Dataset(each.filename, {"x": int})[each.skip :][: each.take]
        ]
        assert [example["x"] for example in tfds.load(tmp_path, text)] == theirs, text


@pytest.mark.parametrize("seed", range(6, 10))
def test_what_is_written_is_read_back_equal(real, tmp_path, seed):
    written = {}
    for number in range(8):
        examples, expected = random_examples(seed * 8 + number)
        with suppress(tfr.EncodeError):
            tfds.write(tmp_path / str(number), {"train": examples}, name="toy")
            written[number] = expected
    assert written
    for number, expected in written.items():
        folder, copy = tmp_path / str(number), tmp_path / f"{number}-copy"
        assert_equal(real.read(real.open_folder(folder), "train"), expected)
        tfds.write(copy, {"train": tfds.load(folder, "train")}, like=folder)
        assert_equal([*tfds.load(copy, "train")], expected)


def test_tfds_finds_a_folder_by_its_name(real, tmp_path):
    tfds.write(
        tmp_path / "my__robot2" / "1.0.0", {"ALL": [{"x": 1}], "é-1": [{"x": 2}]}, name="my__robot2"
    )
    builder = real.tfds.builder("my__robot2", data_dir=tmp_path)
    assert real.read(builder, "ALL") + real.read(builder, "é-1") == [{"x": 1}, {"x": 2}]


@pytest.mark.parametrize("is_older", [False, True])
def test_tfds_reads_changed_features(real, tmp_path, is_older):
    features, source, out = real.F, tmp_path / "source", tmp_path / "out"
    declared = features.FeaturesDict(
        {
            "label": features.ClassLabel(num_classes=2, doc="The animal."),
            "mask": features.LabeledImage(labels=2),
            "objects": features.Sequence({"box": features.BBoxFeature()}),
            "steps": features.Dataset({"action": features.Scalar(np.int32, doc="A key.")}),
            "old": np.int64,
        }
    )
    tfds.write(source, {"train": [{"x": 1}]}, name="toy")
    declared.save_config(source)
    if is_older:
        members = {name: feature.to_json() for name, feature in declared.items()}
        older = {"type": declared.to_json()["type"], "content": members}
        (source / "features.json").write_text(json.dumps(older))
    example = {
        "label": 2,
        "mask": np.ones((2, 2, 1), np.uint8),
        "objects": {"box": np.full((2, 4), 0.5, np.float32), "kind": np.array([1, 0])},
        "steps": {
            "action": np.array([1, 2], np.int32),
            "goal": [np.ones((n, 2), np.float32) for n in (1, 2)],
        },
    }
    names = {"label": ["a", "b", "é"], "mask": ["x", "y", "z"], "objects/kind": ["p", "q"]}
    changes = {"steps/goal": "infer", "old": None}
    tfds.write(out, {"train": [example]}, like=source, features=changes, class_names=names)
    builder = real.open_folder(out)
    assert_equal(real.read(builder, "train"), [example])
    found = builder.info.features
    assert [found["label"].names, found["mask"].names, found["objects"]["kind"].names] == [
        *names.values()
    ]
    assert isinstance(found["objects"]["box"], features.BBoxFeature)
    if not is_older:
        assert (found["label"].doc.desc, found["steps"]["action"].doc.desc) == (
            "The animal.",
            "A key.",
        )


def test_tfds_reads_class_names_without_like(real, tmp_path):
    examples = [{"label": "dog", "steps": [{"tags": ["b", "a"]}, {"tags": ["b"]}]}]
    names = {"label": ["cat", "dog"], "steps/tags": ["a", "b"]}
    tfds.write(tmp_path, {"train": examples}, name="toy", class_names=names)
    builder = real.open_folder(tmp_path)
    [found] = real.read(builder, "train")
    assert (found["label"], [*map(list, found["steps"]["tags"])]) == (1, [[1, 0], [1]])
    assert builder.info.features["label"].names == names["label"]
    assert builder.info.features["steps"]["tags"].names == names["steps/tags"]
