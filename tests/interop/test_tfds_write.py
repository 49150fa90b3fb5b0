import io
import json
import os

import numpy as np
import pytest
from PIL import Image

import tfrecord_lite as tfr
from tests.interop.test_tfds import old, steps, tensor
from tests.interop.tfds_examples import assert_equal, columns, episodes
from tfrecord_lite.interop import tfds

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NUMBERS = [{"x": n} for n in range(7)]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / "1.0.0"


@pytest.fixture
def like(tmp_path):
    def make(folder="like", **features):
        path = tmp_path / folder
        path.mkdir()
        about = {"name": "toy", "version": "2.0.0", "citation": "A paper"}
        about["alternativeFileFormats"] = ["parquet"]
        (path / "dataset_info.json").write_text(json.dumps(about))
        (path / "features.json").write_text(json.dumps(old("FeaturesDict", **features)))
        return path

    return make


def jpeg(height=8):
    stream = io.BytesIO()
    Image.new("RGB", (8, height), "red").save(stream, "jpeg")
    return stream.getvalue()


def test_inferred_features_keep_every_value(out):
    about = tfds.write(out, {"train": episodes()}, name="robot")
    assert about == tfds.info(out) == tfds.Info("robot", "1.0.0", {"train": 3}, {})
    assert_equal([*tfds.load(out, "train")], [*map(columns, episodes())])
    for key, expected in {
        "steps/action": ((None, 7), "float32"),
        "steps/reward": ((None,), "float64"),
        "steps/discount": ((None,), "float32"),
        "steps/is_first": ((None,), "bool"),
        "steps/observation/image": ((None, 4, 5, 3), "uint8", True),
        "steps/observation/crop": ((None, None, 2, 4), "uint8", True),
        "hash": ((), "uint64"),
        "tokens": ((None,), "int64"),
    }.items():
        assert about.features[key] == tfds.FeatureInfo(*expected), key


@pytest.mark.parametrize("has_like", [True, False])
@pytest.mark.parametrize("decode_images", [True, False])
def test_it_takes_what_load_yields(out, tmp_path, has_like, decode_images):
    source = tmp_path / "source"
    tfds.write(source, {"train": episodes()}, name="robot")
    loaded = tfds.load(source, "train", decode_images=decode_images)
    tfds.write(out, {"train": loaded}, name="copy", like=source if has_like else None)
    assert_equal([*tfds.load(out, "train")], [*map(columns, episodes())])


def test_a_column_of_small_integers_is_not_an_image(out):
    episode = {"steps": {"colours": np.zeros((5, 7, 3), np.uint8)}}
    about = tfds.write(out, {"train": [episode]}, name="toy")
    assert about.features == {"steps/colours": tfds.FeatureInfo((None, 7, 3), "uint8")}


@pytest.mark.parametrize("has_like", [True, False])
def test_a_generator_of_steps_may_reuse_its_array(out, like, has_like):
    def rows():
        state = np.zeros(1, np.int64)
        for state[0] in range(3):
            yield {"x": state}

    model = like(steps=steps(x=tensor([1], "int64"))) if has_like else None
    tfds.write(out, {"train": [{"steps": rows()}]}, name="toy", like=model)
    assert tfds.load(out, "train")[0]["steps"]["x"].tolist() == [[0], [1], [2]]


@pytest.mark.parametrize("collect", [list, iter])
@pytest.mark.parametrize(
    ("layout", "lengths"), [({"shards": 3}, "322"), ({"max_shard_bytes": 130}, "43"), ({}, "7")]
)
def test_shards_keep_the_order(out, like, collect, layout, lengths):
    tfds.write(out, {"train": collect(NUMBERS)}, like=like(x=tensor([], "int64")), **layout)
    assert [*tfds.load(out, "train")] == NUMBERS
    [split] = json.loads((out / "dataset_info.json").read_text())["splits"]
    assert split["shardLengths"] == [*lengths]
    assert len(os.listdir(out)) == len(lengths) + 2


@pytest.mark.parametrize("is_remote", [False, pytest.param(True, marks=pytest.mark.extras)])
def test_like_keeps_side_files_but_not_old_shards(out, like, tmp_path, is_remote):
    source = like(image=old("Image", shape=[8, 8, 3]), label=old("ClassLabel", num_classes=2))
    kept = {"label.labels.txt": "cat\ndog\n", "metadata.json": "{}", "notes/camera.txt": "left"}
    shard = "toy-old.tfrecord-00000-of-00001"
    for name, text in {**kept, shard: "", f"{shard}.idx": "", "v2/dataset_info.json": ""}.items():
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(text)
    if is_remote:
        pytest.importorskip("fsspec").filesystem("memory").put(
            str(source), f"/{tmp_path.name}", recursive=True
        )
    model = f"memory://{tmp_path.name}" if is_remote else source
    about = tfds.write(out, {"test": [{"image": jpeg(), "label": "dog"}]}, like=model)
    assert about == tfds.Info("toy", "2.0.0", {"test": 1}, {"label": ["cat", "dog"]})
    assert [*tfds.load(out, "test", decode_images=False)] == [{"image": jpeg(), "label": 1}]
    assert {name: (out / name).read_text() for name in kept} == kept
    assert len(os.listdir(out)) == len(kept) + 3
    written = json.loads((out / "dataset_info.json").read_text())
    assert written["citation"] == "A paper"
    assert "alternativeFileFormats" not in written


def test_labels_with_other_meanings_are_not_merged(out, like, tmp_path):
    datasets = []
    for names in ("cat\ndog\n", "dog\ncat\n"):
        model = like(names[:3], label=old("ClassLabel", num_classes=2))
        (model / "label.labels.txt").write_text(names)
        tfds.write(tmp_path / f"{names[:3]}s", {"train": [{"label": 0}]}, like=model)
        datasets.append(tfds.load(tmp_path / f"{names[:3]}s", "train"))
    with pytest.raises(ValueError, match="cannot add"):
        datasets[0] + datasets[1]
    with pytest.raises(tfr.EncodeError, match="other class names"):
        tfds.write(out, {"train": datasets[0]}, like=model)
    converted = datasets[0].map(lambda example: {"label": 1 - example["label"]})
    tfds.write(out, {"train": converted}, like=model)
    assert [*tfds.load(out, "train") + datasets[1]] == [{"label": 1}, {"label": 0}]


def test_bfloat16_is_rounded_to_even(out, like):
    values = [1 + 2**-8, 1 + 3 * 2**-8, -2.5, np.inf, np.nan]
    tfds.write(out, {"a": [{"x": values}]}, like=like(x=tensor([5], "bfloat16", encoding="bytes")))
    np.testing.assert_array_equal(tfds.load(out, "a")[0]["x"], [1, 1 + 2**-6, *values[2:]])


def test_pixels_are_kept_in_a_jpeg_feature(out, like):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    tfds.write(out, {"a": [{"x": pixels}]}, like=like(x=old("Image", encoding_format="jpeg")))
    assert (tfds.load(out, "a")[0]["x"] == pixels).all()


def test_a_generator_may_reuse_a_list_in_steps_or_in_a_column(out, like):
    def states():
        state = [[0]]
        for state[0][0] in range(3):
            yield state

    examples = [{"steps": ({"x": each} for each in states())}, {"steps": {"x": states()}}]
    tfds.write(out, {"a": examples}, like=like(steps=steps(x=tensor([1, 1], "int64"))))
    assert [each["steps"]["x"].ravel().tolist() for each in tfds.load(out, "a")] == [[0, 1, 2]] * 2


def test_a_stored_key_that_no_feature_declares_is_not_lost(out, tmp_path):
    source = tmp_path / "source"
    tfds.write(source, {"a": NUMBERS[:2]}, name="toy")
    tfr.write(source / "toy-a.tfrecord-00000-of-00001", [{"x": 0}, {"x": 1, "note": "keep"}])
    with pytest.raises(tfr.EncodeError, match=r"'note'.*would lose it"):
        tfds.write(out, {"a": tfds.load(source, "a").filter(lambda each: each["x"])}, like=source)
    tfds.write(out, {"a": tfds.load(source, "a", features=["x"])}, like=source)
    assert [*tfds.load(out, "a")] == NUMBERS[:2]


def test_like_keeps_a_name_that_starts_with_underscores(out, like):
    model = like(x=tensor([], "int64"))
    (model / "dataset_info.json").write_text('{"name": "__toy"}')
    assert tfds.write(out, {"a": NUMBERS}, like=model).name == "__toy"


def test_images_may_differ_in_size_between_steps_but_not_within_one(out):
    with pytest.raises(tfr.EncodeError, match="cannot stack"):
        tfds.write(out, {"a": [{"steps": [{"x": [jpeg(8), jpeg(9)]}]}]}, name="toy")
    tfds.write(out, {"a": [{"steps": [{"x": [jpeg(8)] * 2}, {"x": [jpeg(9)]}]}]}, name="toy")
    assert [len(images) for images in tfds.load(out, "a")[0]["steps"]["x"]] == [2, 1]


def test_steps_with_an_empty_dict_are_refused(out):
    with pytest.raises(tfr.EncodeError, match=r"'steps/info'.*Leave it out"):
        tfds.write(out, {"a": [{"steps": [{"x": 1, "info": {}}]}]}, name="toy")


@pytest.mark.parametrize(
    ("feature", "example", "message"),
    [
        (tensor([2], "int64"), {"x": [1]}, r"shape \(1,\), but the feature has \(2,\)"),
        (tensor([2, 2], "int64"), {"x": [[1], [2, 3]]}, "rows differ"),
        (tensor([], "uint8"), {"x": 256}, "256 does not fit"),
        (tensor([], "int64"), {"x": 0.5}, "0.5 does not fit"),
        (tensor([], "int64"), {"x": "1"}, "expected numbers"),
        (tensor([], "int64"), {"x": None}, "not optional"),
        (tensor([], "int64"), {}, "missing"),
        (tensor([], "int64"), {"x": 1, "xx": 1}, "no such feature"),
        (old("Text"), {"x": 1}, "expected text"),
        (old("Text"), {"x": None}, "not optional"),
        (tensor([], "float64"), {"x": 123456789.0}, "makes it 123456792"),
        (old("BBoxFeature"), {"x": [5, 6, 20, 30]}, "from 0 to 1, but one has 5"),
        pytest.param(old("Image", shape=[8, 8, 3]), {"x": jpeg(9)}, "Resize it", id="size"),
        (old("Image"), {"x": b"cat.jpg"}, "not an image"),
        (old("ClassLabel", num_classes=2), {"x": 2}, "not a label from 0 to 1"),
        (old("ClassLabel", num_classes=2), {"x": "cat"}, "no class 'cat'"),
        (old("Image"), {"x": "cat.jpg"}, "bytes of a file"),
        (old("Image"), {"x": np.ones((2, 2, 3))}, "Convert it to uint8"),
        (steps(a=old("Text"), b=old("Text")), {"x": {"a": ["a"], "b": []}}, "0 rows, but 'x/a'"),
        (steps(a=old("Text")), {"x": {"a": "abc"}}, "one value per step"),
        (steps(a=old("Text")), {"x": [{"a": "", "b": ""}]}, "no such feature"),
    ],
)
def test_an_example_that_does_not_fit_is_named(out, like, feature, example, message):
    with pytest.raises(tfr.EncodeError, match=f"'x.*example 0 of the split 'b', .*{message}"):
        tfds.write(out, {"a": [], "b": [example]}, like=like(x=feature))
    assert not os.listdir(out.parent)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, "a"], "numbers and text"),
        ([1, [1]], "number of dimensions"),
        ([1, []], "a list is needed"),
        ([1, {"a": 1}], "a dict in some examples"),
        ([0.5, 2**53 + 1], "would round"),
        ([-1, 2**63], "-1 does not fit"),
        ([[1, None]], "cannot read None"),
        ([1.5, None], "cannot read None"),
        ([[{}, {}]], "list of empty dicts"),
        ([[jpeg(8), jpeg(9)]], "cannot stack"),
        ([np.zeros((2, 2, 3), np.uint8), b"text"], "only some of its values are images"),
        ([{"a": 1}, {"b": 1}], "missing"),
        ([{"a/b": 1, "a": {"b": 1}}], "two features"),
        ([{1: 1}], "name must be text"),
        ([{1, 2}], "a set cannot be stored"),
    ],
)
def test_values_that_no_feature_holds(out, values, message):
    with pytest.raises(tfr.EncodeError, match=f"key 'x.*{message}"):
        tfds.write(out, {"train": [{"x": value} for value in values]}, name="toy")
    assert not os.listdir(out.parent)


@pytest.mark.parametrize(
    ("splits", "options", "message"),
    [
        ({"train": NUMBERS}, {"name": None}, "give the dataset a name"),
        ({"train": NUMBERS}, {"name": "my-robot"}, "name='my-robot'"),
        ({"train": NUMBERS}, {"name": "MyRobot"}, "lower-case"),
        ({"train": NUMBERS}, {"version": "1.0"}, "version='1.0'"),
        ({"train": NUMBERS}, {"shards": 0}, "must be from 1 to"),
        ({"all": NUMBERS}, {}, "split named 'all'"),
        ({"../a": NUMBERS}, {}, "split named"),
        ({"train": []}, {}, "no values to infer"),
        ({"train": NUMBERS[0]}, {}, "single example in a list"),
        (NUMBERS, {}, "dict of examples per split"),
    ],
)
def test_invalid_arguments(out, splits, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tfds.write(out, splits, **{"name": "toy"} | options)
    assert not out.exists()


def test_a_dataset_is_never_overwritten(out):
    tfds.write(out, {"train": NUMBERS}, name="toy")
    with pytest.raises(FileExistsError, match="not empty"):
        tfds.write(out, {"test": tfds.load(out, "train[:1]")}, like=out)
    assert [*tfds.load(out, "all")] == NUMBERS


def test_a_real_rlds_folder_is_copied_exactly(corpus, out):
    source = corpus / "octo-bridge-rlds"
    with pytest.warns(UserWarning, match="says 25"):
        loaded = tfds.load(source, "all", decode_images=False, missing_ok=True)
    tfds.write(out, {"train": loaded}, like=source, shards=2)
    stored = [*tfr.read(source / "*-train.*"), *tfr.read(source / "*-val.*")]
    assert [*map(tfr.encode, tfr.read(out / "*-train.*"))] == [*map(tfr.encode, stored)]
