"""Programs written against version 1 keep working, and what it stored keeps opening."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.released import interface, values
from tfrecord_lite import detection
from tfrecord_lite.interop import jsonl

STORED = Path(__file__).parent / "version_1"
SIGNATURES, CLASSES, COMMANDS = (
    json.loads((STORED / f"{name}.json").read_text())
    for name in ("signatures", "classes", "commands")
)


def with_marks(places):
    return [pytest.param(p, marks=[pytest.mark.extras] if "torch" in p else []) for p in places]


@pytest.fixture
def pickled():
    return pickle.loads((STORED / "values.pickle").read_bytes())


@pytest.mark.parametrize("place", with_marks(SIGNATURES))
def test_every_call_is_still_valid(place):
    found, released = interface.find(place), SIGNATURES[place]
    if released is None:
        return
    current = interface.parameters(found)
    by_name = {name: (kind, default) for name, kind, default in current}
    for position, (name, kind, default) in enumerate(released):
        if kind != "KEYWORD_ONLY":
            assert current[position][:2] == [name, kind]
        elif name not in by_name and current[-1][1] == "VAR_KEYWORD":
            continue
        assert default is None or by_name[name][1] == default
        del by_name[name]
    added = [name for name, (kind, default) in by_name.items() if default is None]
    assert [name for name in added if not by_name[name][0].startswith("VAR_")] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_still_valid(command):
    current = interface.commands()[command]
    for spelling, released in COMMANDS[command].items():
        now = current.pop(spelling)
        assert now["nargs"] == released["nargs"], spelling
        assert released["required"] or not now["required"], spelling
        assert not now["choices"] or set(released["choices"]) <= set(now["choices"]), spelling
    assert [spelling for spelling, now in current.items() if now["required"]] == []


@pytest.mark.parametrize("torch", [False, pytest.param(True, marks=pytest.mark.extras)])
def test_pickles_find_their_classes_in_a_new_process(torch):
    names = [place.split(":") for place in CLASSES if ("torch" in place) == torch]
    pickles = [f"ctfrecord_lite{module}\n{name}\n.".encode() for module, name in names]
    code = f"import pickle; print(*(pickle.loads(data).__name__ for data in {pickles!r}))"
    found = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert found.split() == [name for _, name in names]


def test_pickled_values_equal_new_ones(pickled):
    new = values.values()
    for name in ("schema", "bytes", "shuffle", "label_map", "finding"):
        assert pickled[name] == new[name]
    assert repr(pickled["schema"]) == repr(new["schema"])
    assert pickled["ragged"][0][1].tolist() == [2, 3]
    assert (pickled["steps"][0].tolist(), pickled["steps"][1]) == ([0, 1], None)
    assert (pickled["report"].ok, pickled["report"].records) == (True, 3)
    for old, error in zip(pickled["errors"], new["errors"], strict=True):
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
    assert (tmp_path / "a").read_bytes() == (STORED / "sample.tfrecord").read_bytes()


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
