"""The class ids of `to_torchvision`, and its results under the real torchvision."""

import numpy as np
import pytest

import tfrecord_lite as tfr
from tfrecord_lite import detection

torch = pytest.importorskip("torch")
tfrt = pytest.importorskip("tfrecord_lite.interop.torch")
pytestmark = pytest.mark.extras


@pytest.fixture
def path(tmp_path):
    """Four images of 40x20, each with one white object."""
    mask = np.zeros((20, 40), np.uint8)
    mask[4:10, 2:12] = 255
    truth = detection.Boxes.from_pixels(
        [[2, 4, 12, 10]], 40, 20, labels=[1], names=["cat"], masks=[mask]
    )
    detection.write(tmp_path / "a", [detection.Sample(mask, truth=truth)] * 4)
    return tmp_path / "a"


def labels_of(path, label_map):
    return tfrt.to_torchvision(next(detection.read(path, label_map=label_map)))[1]["labels"]


def test_a_class_has_the_id_of_the_label_map(path):
    assert labels_of(path, None).tolist() == [1]
    assert labels_of(path, {1: "dog", 2: "cat"}).tolist() == [2]
    with pytest.raises(ValueError, match=r"'cat'.*lacks that class"):
        labels_of(path, {1: "dog"})


@pytest.mark.parametrize("label_map", [None, {0: "cat", 1: "dog"}, {1: "cat", 2: "dog"}])
def test_tfds_classes_count_from_one(tmp_path, label_map):
    image = detection.Sample(np.zeros((4, 4), np.uint8)).encoded
    record = {"image": image, "objects/bbox": [0.1, 0.1, 0.5, 0.5] * 2, "objects/label": [0, 1]}
    tfr.write(tmp_path / "a", [record])
    assert labels_of(tmp_path / "a", label_map).tolist() == [1, 2]


@pytest.mark.parametrize("wrapper", ["Batches", "Records"])
def test_transforms_move_boxes_and_masks_that_came_through_workers(path, wrapper):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    pairs = detection.Dataset(path).map(tfrt.to_torchvision)
    if wrapper == "Batches":
        source, options = tfrt.Batches(pairs, 2), {"batch_size": None}
    else:
        source, options = tfrt.Records(pairs), {"batch_size": 2, "collate_fn": tfrt.collate}
    loader = torch.utils.data.DataLoader(source, num_workers=1, **options)
    transform = v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize((40, 80), antialias=True)])
    results = [transform(*pair) for batch in loader for pair in batch]
    assert len(results) == 4
    for image, target in results:
        assert target["boxes"].tolist() == [[56, 8, 76, 20]]
        assert target["masks"].sum() == target["masks"][0, 8:20, 56:76].sum() == 240
        assert torch.equal(image[0] > 0.5, target["masks"][0] > 0)


def test_a_list_of_boxes_from_a_worker_keeps_its_type(path):
    tv_tensors = pytest.importorskip("torchvision.tv_tensors")
    boxes = detection.Dataset(path).map(boxes_of)
    [batch] = torch.utils.data.DataLoader(tfrt.Batches(boxes, 4), batch_size=None, num_workers=1)
    assert [(type(b), b.canvas_size) for b in batch] == [(tv_tensors.BoundingBoxes, (20, 40))] * 4


def boxes_of(sample):
    return tfrt.to_torchvision(sample)[1]["boxes"]
