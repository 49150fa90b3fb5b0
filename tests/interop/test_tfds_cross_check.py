import json
import shutil

import numpy as np
import pytest

from tfrecord_lite.interop import tfds

pytestmark = pytest.mark.tensorflow


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    from tests.interop.tfds_cross_check import prepare

    return prepare(tmp_path_factory.mktemp("tfds"))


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
