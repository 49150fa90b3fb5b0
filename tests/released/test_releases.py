"""Programs written against a release keep working, and what it stored keeps opening."""

import json
import pickle
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.released import interface, values
from tfrecord_lite import detection
from tfrecord_lite.interop import jsonl, tfds

STORED, STORED_2 = VERSIONS = [Path(__file__).parent / f"version_{n}" for n in (1, 2)]
# Each has a line in the changelog.
CHANGED_DEFAULTS = {
    ("pack", "convert_images"): "True",
    ("Shuffle", "buffer_records"): "262144",
    ("Shuffle", "buffer_bytes"): "134217728",
    ("Shuffle", "readers"): "1024",
    ("unpack", "keep_splits"): "None",
    ("mix", "until"): "None",
    ("pack", "keep_ids"): "True",
    ("read", "until"): "None",
}


def pinned(name):
    return [
        pytest.param(
            key,
            value,
            id=f"{folder.name}-{key}",
            marks=[pytest.mark.extras] if "torch" in key else [],
        )
        for folder in VERSIONS
        for key, value in json.loads((folder / f"{name}.json").read_text()).items()
    ]


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def pickled(request):
    return pickle.loads((request.param / "values.pickle").read_bytes())


@pytest.mark.parametrize(("place", "released"), pinned("signatures"))
def test_every_call_is_still_valid(place, released):
    found = interface.find(place)
    if released is None:
        return
    current = interface.parameters(found)
    by_name = {name: (kind, default) for name, kind, default in current}
    for position, (name, kind, default) in enumerate(released):
        if kind != "KEYWORD_ONLY":
            assert current[position][:2] == [name, kind]
        elif name not in by_name and current[-1][1] == "VAR_KEYWORD":
            continue
        expected = CHANGED_DEFAULTS.get((found.__name__, name), default)
        assert default is None or by_name[name][1] == expected
        del by_name[name]
    added = [name for name, (kind, default) in by_name.items() if default is None]
    assert [name for name in added if not by_name[name][0].startswith("VAR_")] == []


@pytest.mark.parametrize(("command", "flags"), pinned("commands"))
def test_every_flag_is_still_valid(command, flags):
    current = interface.commands()[command]
    for spelling, released in flags.items():
        now = current.pop(spelling)
        assert now["nargs"] == released["nargs"], spelling
        assert released["required"] or not now["required"], spelling
        assert not now["choices"] or set(released["choices"]) <= set(now["choices"]), spelling
    assert [spelling for spelling, now in current.items() if now["required"]] == []


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_pickles_load_in_a_new_process(folder):
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)['label_map'][1])"
    data = (folder / "values.pickle").read_bytes()
    assert subprocess.check_output([sys.executable, "-c", code], input=data).strip() == b"cat"


def test_pickled_values_equal_new_ones(pickled):
    new = values.values()
    for name in ("schema", "bytes", "shuffle", "label_map"):
        assert pickled[name] == new[name]
    assert repr(pickled["schema"]) == repr(new["schema"])
    assert pickled["ragged"][0][1].tolist() == [2, 3]
    assert (pickled["steps"][0].tolist(), pickled["steps"][1]) == ([0, 1], None)
    errors = [*new["errors"], detection.EvaluationError("wrong")][: len(pickled["errors"])]
    for old, error in zip(pickled["errors"], errors, strict=True):
        assert (type(old), str(old)) == (type(error), str(error))
        assert all(getattr(old, name) == value for name, value in vars(error).items())


def test_a_pickled_schema_writes_and_reads(pickled, tmp_path):
    row = {
        "text": "é",
        "raw": np.ones((2, 2), np.uint16),
        "image": np.zeros((2, 2), np.uint8),
        "tensor": np.ones(2),
        "fixed": [3, 4],
        "list": [[0.5, 1]],
        "steps": [[1], [2, 3]],
    }
    tfr.write(tmp_path / "a", [row], pickled["schema"])
    [batch] = tfr.read_batches(tmp_path / "a", pickled["schema"])
    assert (batch["text"][0], batch["image"][0].shape, batch["fixed"].tolist()) == (
        "é",
        (2, 2),
        [[3, 4]],
    )


@pytest.mark.parametrize("name", ["sample", "read_sample"])
def test_a_pickled_sample_is_whole(pickled, name, tmp_path):
    sample = pickled[name]
    assert (sample.width, sample.height, sample.image[0, 0].tolist()) == (6, 4, [9, 9, 9])
    for boxes in (sample.truth[[0]], pickled["boxes"]):
        assert (boxes.xyxyn.tolist(), boxes.names) == ([[0.125, 0.25, 0.5, 0.75]], ["cat"])
        assert (boxes.masks.shape, boxes.keypoints.tolist()) == ((1, 4, 6), [[[0.25, 0.5]]])
    detection.write(tmp_path / "a", [sample])
    paths = [tmp_path / "a", STORED / "sample.tfrecord"]
    if sys.platform != "win32":
        assert paths[0].read_bytes() == paths[1].read_bytes()
    # Pillow's Windows wheels compress a mask's pixels to other bytes.
    new, old = (next(tfr.read(path)) | {"image/object/mask": None} for path in paths)
    assert tfr.encode(new) == tfr.encode(old)
    np.testing.assert_array_equal(*(next(detection.read(path)).truth.masks for path in paths))


def test_stored_files_open(tmp_path, cli):
    stored = (STORED / "records.tfrecord").read_bytes()
    tfr.write(tmp_path / "written", values.RECORDS)
    jsonl.pack(STORED / "records.jsonl", tmp_path / "packed")
    assert (tmp_path / "written").read_bytes() == (tmp_path / "packed").read_bytes() == stored
    assert detection.LabelMap.load(STORED / "label_map.pbtxt") == {1: "cat", 7: "dög"}
    shutil.copy(STORED / "records.tfrecord", tmp_path)
    cli("index", tmp_path / "records.tfrecord")
    index = "records.tfrecord.idx"
    assert (tmp_path / index).read_bytes() == (STORED / index).read_bytes()


@pytest.mark.extras
def test_stored_parquet_opens(tmp_path, cli):
    cli("pack", "parquet", STORED / "records.parquet", "-o", tmp_path / "packed")
    assert (tmp_path / "packed").read_bytes() == (STORED / "records.tfrecord").read_bytes()


@pytest.mark.extras
@pytest.mark.parametrize("name", ["rows.csv", "rows.tsv"])
def test_stored_tables_open(name, tmp_path, cli):
    cli("pack", "table", STORED_2 / name, "-o", tmp_path / "packed")
    assert (tmp_path / "packed").read_bytes() == (STORED_2 / "rows.tfrecord").read_bytes()


def test_a_stored_tfds_folder_opens():
    loaded = tfds.load(STORED_2 / "tfds", "train+test")
    np.testing.assert_equal(list(loaded), values.episodes())
    assert tfds.info(STORED_2 / "tfds").name == "robot"


def test_a_seed_gives_the_same_splits():
    stored = json.loads((STORED_2 / "splits.json").read_text())
    for seed, stratify in [(0, None), (7, None), (7, "label")]:
        assert values.split_ids(seed, stratify) == stored[f"{seed} {stratify}"]


@pytest.mark.extras
@pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:.*set_vital", "ignore:.*restarts its epoch"
)
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.newest] * ("torchdata" in n)) for n in values.LOADERS],
)
def test_a_stored_loader_state_resumes(name):
    dataset, loader = values.loader(name, f"{STORED_2}/ids@2")
    state = pickle.loads((STORED_2 / f"{name}.pickle").read_bytes())
    resumed = loader if "torchdata" in name else dataset
    if "shuffled_stream" in name:
        # With workers, it is they that warn.
        with nullcontext() if "workers" in name else pytest.warns(match="restarts its epoch"):
            resumed.load_state_dict(state)
        ids = sorted(n for batch in loader for n in batch["id"].tolist())
        assert ids == sorted(row["id"] for row in tfr.read(f"{STORED_2}/ids@2", {"id": int}))
        return
    resumed.load_state_dict(state)
    rest = json.loads((STORED_2 / "states.json").read_text())[name]["rest"]
    assert [batch["id"].tolist() for batch in loader] == rest
