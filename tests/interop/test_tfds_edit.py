import json

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.interop.tfds_examples import assert_equal
from tfrecord_lite.interop import tfds

NAMES = {"label": ["cat", "dog"], "objects/kind": ["a", "b", "é"]}


def example(n):
    return {
        "label": ["cat", 1][n % 2],
        "id": n,
        "objects": [{"kind": "é", "area": 0.5}] * n,
        "steps": [{"action": np.full(2, n, np.float16), "seen": {"old": 1}}] * (n + 1),
    }


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    tfds.write(folder, {"train": map(example, range(3))}, name="toy", class_names=NAMES)
    return folder


@pytest.fixture
def rewrite(source, tmp_path):
    def run(change=None, **options):
        loaded = tfds.load(source, "train")
        examples = loaded.map(change) if change else loaded
        about = tfds.write(tmp_path / "out", {"train": examples}, like=source, **options)
        return about, [*tfds.load(tmp_path / "out", "train")]

    return run


def test_class_names_without_like(source):
    assert tfds.info(source).class_names == NAMES
    examples = [*tfds.load(source, "train")]
    assert [each["label"] for each in examples] == [0, 1, 0]
    assert examples[2]["objects"]["kind"].tolist() == [2, 2]


def test_adding_changing_and_dropping(rewrite, source, tmp_path):
    def change(each):
        each["steps"]["more"] = {"goal": np.ones((each["id"] + 1, 3), np.int8)}
        # Three axes of uint8, but the first counts the objects, so it is no image.
        each["objects"]["colours"] = np.ones((each["id"], 2, 3), np.uint8)
        return each | {"id": str(each["id"]), "id/hash": 7}

    added = dict.fromkeys(["steps/more/goal", "objects/colours", "id", "id/hash"], "infer")
    about, examples = rewrite(change, features=added | {"steps/seen/old": None, "label": None})
    expected = [*tfds.load(source, "train").map(change)]
    for each in expected:
        del each["steps"]["seen"], each["label"]
    assert_equal(examples, expected)
    assert about.features["steps/more/goal"] == tfds.FeatureInfo((None, 3), "int8")
    assert about.features["steps/action"].dtype == "float16"
    assert about.class_names == {"objects/kind": NAMES["objects/kind"]}
    assert not (tmp_path / "out/label.labels.txt").exists()


def test_steps_from_a_generator_that_reuses_its_array(rewrite):
    def steps():
        array = np.zeros(2, np.float16)
        for _ in range(2):
            array += 1
            yield {"action": array, "seen": {"old": 0}, "goal": array}

    _, examples = rewrite(lambda each: each | {"steps": steps()}, features={"steps/goal": "infer"})
    for name in ("action", "goal"):
        assert examples[0]["steps"][name].tolist() == [[1, 1], [2, 2]]


def test_class_names_with_like(rewrite):
    names = {"label": ["kitten", "dog", "bird"], "id": ["x", "y", "z"]}
    about, examples = rewrite(class_names=names)
    assert about.class_names == NAMES | names
    assert [(each["label"], each["id"]) for each in examples] == [(0, 0), (1, 1), (0, 2)]


def test_supervised_keys_go_with_their_feature(rewrite, source, tmp_path):
    about = json.loads((source / "dataset_info.json").read_text())
    about["supervisedKeys"] = {"input": "id", "output": "label"}
    (source / "dataset_info.json").write_text(json.dumps(about))
    assert "label" not in rewrite(features={"label": None})[1][0]
    assert "supervisedKeys" not in (tmp_path / "out/dataset_info.json").read_text()


def test_a_new_column_needs_a_row_for_each_step(rewrite):
    def change(each):
        return each | {"steps": each["steps"] | {"goal": [1]}}

    with pytest.raises(tfr.EncodeError, match=r"example 1 .* 1 rows, but 'steps/action' has 2"):
        rewrite(change, features={"steps/goal": "infer"})
    with pytest.raises(tfr.EncodeError, match=r"features=\{'steps/goal': 'infer'\}"):
        rewrite(change)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": {"steps/acton": None}}, "no feature 'steps/acton'.*steps/action"),
        ({"features": {"steps/goal": "infer"}}, "no example has"),
        ({"features": {"id": int}}, "or None to drop"),
        ({"features": ["id"]}, "must be a dict"),
        ({"features": {"steps": "infer", "steps/action": None}}, "only as a whole"),
        ({"features": dict.fromkeys(["id", "label", "steps", "objects"])}, "every feature"),
        ({"class_names": {"lable": ["a"]}}, "no feature has that key"),
        ({"class_names": {"label": ["dog", "cat"]}}, "change their meaning"),
        ({"class_names": {"id": ["a", "b"]}}, "2 is not a label"),
        ({"class_names": {"id": ["a", "a"]}}, "differ from the others"),
        ({"class_names": {"id": ["a\nb"]}}, "one line"),
        ({"class_names": {"id": "abc"}}, "dict of lists"),
    ],
)
def test_refusals_leave_nothing(rewrite, tmp_path, options, message):
    with pytest.raises((ValueError, TypeError, tfr.EncodeError), match=message):
        rewrite(**options)
    assert not (tmp_path / "out").exists()
