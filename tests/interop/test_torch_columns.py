"""The form in which each kind of column, and a detection sample, comes out of a DataLoader."""

import sys

import numpy as np
import pytest

import tfrecord_lite as tfr
from tfrecord_lite import detection

torch = pytest.importorskip("torch")
tfrt = pytest.importorskip("tfrecord_lite.interop.torch")
pytestmark = pytest.mark.extras
DataLoader = torch.utils.data.DataLoader

SCHEMA = {
    "id": int,
    "depth": tfr.Raw("uint16", (2,)),
    "name": str,
    "blob": bytes,
    "note": str | None,
    "age": int | None,
    "tokens": list[int],
    "tags": list[str],
    "image": tfr.Image(),
    "words": tfr.Steps(list[int]),
    "rewards": tfr.Steps(float | None),
}
ROWS = [
    {
        "id": number,
        "depth": np.array([number, 65535], np.uint16),
        "name": f"é{number}",
        "blob": b"\0" * number,
        "note": [None, "seen", None][number],
        "age": [30, None, 0][number],
        "tokens": [[1, 2], [], [3]][number],
        "tags": ["a"] * number,
        "image": np.full((2 + number, 4, 3), number, np.uint8),
        "words": [[[1], [2, 3]], [], [[4]]][number],
        "rewards": [[0.5, None], [], [None]][number],
    }
    for number in range(3)
]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return tfr.write(tmp_path_factory.mktemp("columns") / "rows", ROWS, SCHEMA)


@pytest.fixture
def batch(paths):
    return next(iter(tfrt.Batches(tfr.Dataset(paths, SCHEMA), 3)))


def assert_equals_rows(batch):
    assert (batch["id"].dtype, batch["depth"].dtype) == (torch.int64, torch.int32)
    assert (type(batch["age"]), type(batch["tokens"])) == (tfrt.Masked, tfrt.Ragged)
    assert type(batch["image"]) is list
    for key in SCHEMA:
        expected = [row[key] for row in ROWS]
        if key in ("image", "depth"):
            assert [each.tolist() for each in batch[key]] == [each.tolist() for each in expected]
        elif key in ("name", "blob", "note"):
            assert batch[key] == expected
        else:
            assert batch[key].tolist() == expected


def test_columns_of_batches_in_the_main_process(paths):
    [batch] = DataLoader(tfrt.Batches(tfr.Dataset(paths, SCHEMA), 3), batch_size=None)
    assert_equals_rows(batch)


def test_columns_of_a_stream_from_a_spawned_worker(paths):
    iterable = tfrt.Stream(paths, SCHEMA, batch_size=3)
    [batch] = DataLoader(iterable, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    assert_equals_rows(batch)


def test_columns_of_records_from_a_spawned_worker(paths):
    records = tfrt.Records(tfr.Dataset(paths, SCHEMA))
    [batch] = DataLoader(
        records, 3, collate_fn=tfrt.collate, num_workers=1, multiprocessing_context="spawn"
    )
    assert_equals_rows(batch)


def test_pinning_reaches_every_tensor(batch, monkeypatch):
    # Real pinning needs a GPU.
    def marked(tensor, device=None):
        pinned = tensor.clone()
        pinned.was_pinned = True
        return pinned

    monkeypatch.setattr(torch.Tensor, "pin_memory", marked)
    pinned = torch.utils.data._utils.pin_memory.pin_memory(batch)
    assert_equals_rows(pinned)
    words, rewards = pinned["words"], pinned["rewards"].values
    tensors = [
        words.offsets,
        words.values.values,
        rewards.values,
        rewards.present,
        *pinned["image"],
    ]
    assert all(tensor.was_pinned for tensor in tensors)


def test_ragged_columns(batch):
    tokens = batch["tokens"]
    assert (len(tokens), tokens.lengths.tolist(), tokens[-1].tolist()) == (3, [2, 0, 1], [3])
    assert [row.tolist() for row in tokens[1:]] == [[], [3]]
    assert tokens.pad(-1).tolist() == [[1, 2], [-1, -1], [3, -1]]
    assert tokens[:0].pad().shape == (0, 0)
    assert batch["words"].pad().tolist() == [[[1, 0], [2, 3]], [[0, 0]] * 2, [[4, 0], [0, 0]]]
    assert batch["rewards"].pad(9).tolist() == [[0.5, 9], [9, 9], [9, 9]]
    assert batch["tags"][2] == ["a", "a"]
    moved = batch["rewards"].to("meta")
    assert moved.offsets.is_meta and moved.values.present.is_meta
    with pytest.raises(TypeError, match="only numbers"):
        batch["tags"].pad()
    with pytest.raises(ValueError, match="does not fit"):
        tfrt.Ragged(tokens.values.to(torch.uint8), tokens.offsets).pad(-1)


@pytest.mark.parametrize("length", [None, 0, 1, 5])
@pytest.mark.parametrize("key", ["tokens", "words", "rewards"])
def test_padding_to_a_length_is_as_in_numpy(paths, batch, key, length):
    column = next(tfr.read_batches(paths, SCHEMA))[key]
    expected = np.ma.filled(column.pad(-1, length=length, truncate=True), -1)
    assert np.array_equal(batch[key].pad(-1, length=length, truncate=True), expected)
    assert np.array_equal(batch[key].mask(length=length), column.mask(length=length))
    with pytest.raises(ValueError, match="row 0 has 2 values, more than length=1"):
        batch[key].pad(length=1)


def test_steps_of_images_are_padded_if_they_have_one_shape():
    small, large, offsets = torch.ones(1, 2), torch.ones(2, 2), torch.tensor([0, 2, 2])
    assert tfrt.Ragged([small, small], offsets).pad().sum((2, 3)).tolist() == [[2, 2], [0, 0]]
    assert tfrt.Ragged([small, large], offsets).pad(length=1, truncate=True).shape == (2, 1, 1, 2)
    with pytest.raises(ValueError, match="one shape"):
        tfrt.Ragged([small, large], offsets).pad()


def test_masked_columns(batch):
    age = batch["age"]
    assert (age.present.tolist(), age[0], age[1]) == ([True, False, True], 30, None)
    assert age.filled(-1).tolist() == [30, -1, 0]
    assert age.filled(float("nan")).isnan().tolist() == [False, True, False]


def test_a_transform_gets_arrays_and_may_return_them(paths):
    def transform(batch):
        return tfr.fit_images(batch["image"], (2, 2))[:, ::-1], batch["id"][:, None][:, ::-1]

    [(images, labels)] = tfrt.Batches(tfr.Dataset(paths, SCHEMA), 3, transform=transform)
    assert images.shape == (3, 2, 2, 3)
    assert torch.equal(images[:, 0, 0, :1].long(), labels)


@pytest.mark.parametrize("kind", [tfr.Dataset, tfrt.Stream])
def test_records_go_through_the_default_collate(paths, kind):
    records = kind(paths, {"id": int, "name": str, "blob": bytes})
    [batch] = DataLoader(records, batch_size=3, num_workers=1)
    assert batch["id"].tolist() == [0, 1, 2]
    assert (batch["name"], batch["blob"]) == (["é0", "é1", "é2"], [b"", b"\0", b"\0\0"])


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and resource limits")
def test_a_batch_of_many_images_needs_few_file_descriptors(tmp_path):
    import resource

    schema = {"pixels": tfr.Raw("uint8")}
    paths = tfr.write(tmp_path / "many", [{"pixels": np.ones(3, np.uint8)}] * 900, schema)
    loader = DataLoader(
        tfrt.Batches(tfr.Dataset(paths, schema), 300),
        batch_size=None,
        num_workers=1,
        multiprocessing_context="fork",
        worker_init_fn=lambda _: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200)),
        timeout=60,
    )
    assert [int(torch.stack(batch["pixels"]).sum()) for batch in loader] == [900] * 3


def sample_with(source_id="", **per_object):
    pixels = np.zeros((10, 20, 3), np.uint8)
    pixels[1, 2] = (255, 51, 0)
    truth = detection.Boxes([[0.25, 0.5, 0.75, 1]], **per_object)
    return detection.Sample(pixels, truth=truth, source_id=source_id)


def test_a_target_is_in_the_images_pixels():
    image, target = tfrt.to_torchvision(
        sample_with(
            "000139",
            labels=[3],
            masks=[[[0, 0], [0, 1]]],
            keypoints=[[[0.5, 0.5], [0.5, 0.5], [np.nan, np.nan]]],
            visibility=[[1, 0, 2]],
            extras={"is_crowd": [1]},
        )
    )
    assert (image.shape, image.dtype) == ((3, 10, 20), torch.float32)
    assert image[:, 1, 2].tolist() == pytest.approx([1, 0.2, 0])
    assert target.pop("image_id") == 139
    masks = target.pop("masks")
    assert (masks.shape, masks.dtype) == ((1, 10, 20), torch.uint8)
    assert masks.sum() == masks[0, 5:, 10:].sum() == 50
    assert {key: (value.tolist(), value.dtype) for key, value in target.items()} == {
        "boxes": ([[5, 5, 15, 10]], torch.float32),
        "labels": ([3], torch.int64),
        "area": ([50], torch.float32),
        "iscrowd": ([1], torch.uint8),
        "keypoints": ([[[10, 5, 1], [0, 0, 0], [0, 0, 0]]], torch.float32),
    }


def test_an_image_without_objects_has_empty_tensors():
    _, target = tfrt.to_torchvision(detection.Sample(np.zeros((4, 4, 3), np.uint8)))
    assert (target["boxes"].shape, target["labels"].dtype) == ((0, 4), torch.int64)


def test_samples_that_cannot_be_trained_on():
    with pytest.raises(ValueError, match="images="):
        tfrt.to_torchvision(detection.Sample())
    with pytest.raises(ValueError, match="label_map="):
        tfrt.to_torchvision(sample_with(names=["cat"]))
    with pytest.raises(ValueError, match="'cat', has the class id -1"):
        tfrt.to_torchvision(sample_with(names=["cat"], labels=[-1]))


def test_a_real_detection_export(corpus):
    samples = detection.Dataset(corpus / "roboflow-chess" / "pieces.tfrecord")
    iterable = tfrt.Batches(samples.map(tfrt.to_torchvision), 4)
    pairs = [
        pair for batch in DataLoader(iterable, batch_size=None, num_workers=2) for pair in batch
    ]
    assert len({target["image_id"] for _, target in pairs}) == len(samples)
    for (image, target), sample in zip(pairs, samples, strict=True):
        assert image.shape == (3, sample.height, sample.width)
        assert np.array_equal(target["boxes"], sample.truth.in_pixels(sample.width, sample.height))


@pytest.mark.parametrize("large", [2**24 + 1, -(2**24) - 1, 2**63 - 1])
def test_a_float_fill_never_rounds_an_integer(large):
    values, offsets = torch.tensor([large, 7, 1]), torch.tensor([0, 2, 3])
    with pytest.raises(ValueError, match=f"would round {large}"):
        tfrt.Ragged(values, offsets).pad(0.5)
    with pytest.raises(ValueError, match=f"would round {large}"):
        tfrt.Masked(values, values != 1).filled(float("nan"))
    assert tfrt.Ragged(values, offsets).pad(-1).tolist() == [[large, 7], [1, -1]]
    assert tfrt.Ragged(values, offsets)[1:].pad(0.5, length=2).tolist() == [[1, 0.5]]
