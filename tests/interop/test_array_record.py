"""The manual's recipe for ArrayRecord, on files that its own package writes."""

import json
from pathlib import Path

import pytest

import tfrecord_lite as tfr
from tests.test_docs import BLOCK, ROOT
from tfrecord_lite.interop import tfds

pytestmark = [pytest.mark.extras, pytest.mark.newest]

EXAMPLES = [{"x": n, "label": n % 2} for n in range(7)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    from array_record.python.array_record_module import ArrayRecordWriter

    monkeypatch.chdir(tmp_path)
    folder = Path("arrays/1.0.0")
    tfds.write(folder, {"train": EXAMPLES}, name="toy", shards=2, class_names={"label": ["a", "b"]})
    for shard in [*folder.glob("*.tfrecord-*")]:
        writer = ArrayRecordWriter(str(shard).replace("tfrecord", "array_record"), "group_size:1")
        for payload in tfr.read_records(shard):
            writer.write(bytes(payload))
        writer.close()
        shard.unlink()
    about = json.loads((folder / "dataset_info.json").read_text())
    (folder / "dataset_info.json").write_text(json.dumps(about | {"fileFormat": "array_record"}))
    return folder


def run_recipe():
    section = (ROOT / "docs/tfds.md").read_text(encoding="utf-8").split("\n## ArrayRecord\n")[1]
    exec(BLOCK.search(section)[3], {})


def test_the_recipe_converts_a_folder(folder):
    run_recipe()
    assert [*tfds.load("records/1.0.0", "train")] == EXAMPLES
    assert tfds.info("records/1.0.0").class_names == {"label": ["a", "b"]}


def test_the_recipe_fails_on_a_cut_file(folder):
    shard = min(folder.glob("*.array_record-*"))
    shard.write_bytes(shard.read_bytes()[:100])
    with pytest.raises(RuntimeError):
        run_recipe()


def test_every_refusal_points_to_the_recipe(folder):
    shard, pointer = min(folder.glob("*.array_record-*")), '"ArrayRecord" in docs/tfds.md'
    for refused in (
        lambda: tfds.load(folder, "train"),
        lambda: [*tfr.read(shard)],
        lambda: [*tfr.read(folder)],
        lambda: len(tfr.Dataset(shard)),
        lambda: tfr.count(folder),
    ):
        with pytest.raises(tfr.TFRecordError, match=pointer):
            refused()
