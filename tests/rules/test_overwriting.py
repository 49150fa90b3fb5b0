"""No command replaces a file without --overwrite, and none replaces an input."""

import io
import os
from pathlib import Path

import pytest

import tfrecord_lite as tfr
from tfrecord_lite.cli.main import main

pytestmark = pytest.mark.extras

# Each command line, and a file that it writes.
COMMANDS = {
    "copy in.record -o out": "out",
    "copy in.record -o out --shards 2": "out-00001-of-00002",
    "copy in.record -o o/ --split train=.5,val=.5": "o/val.tfrecord",
    "repair in.record -o out": "out",
    "index in.record": "in.record.idx",
    "fix in.record -o out --clip": "out",
    "fix in.record -o o/ --clip": "o/in.record",
    "pack jsonl in.jsonl -o out": "out",
    "pack table in.csv -o out": "out",
    "pack parquet in.parquet -o out": "out",
    "pack folders photos -o out.record": "out.record",
    "unpack jsonl in.record -o out": "out",
    "unpack table plain.record -o out.csv": "out.csv",
    "unpack parquet in.record -o out": "out",
    "unpack coco in.record -o o": "o/label_map.pbtxt",
    "view in.record -o out.html": "out.html",
    "view in.record -o out.png": "out.png",
    "view in.record -o out.jpg": "out.jpg",
    "view in.record -o o/": "o/000000-0.png",
}


def run(line):
    return main(line.split())


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    from PIL import Image

    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (8, 8)).save(png := io.BytesIO(), "png")
    box = {"xmin": [0.25], "ymin": [0.25], "xmax": [0.5], "ymax": [0.5]}
    record = {f"image/object/bbox/{name}": value for name, value in box.items()}
    record |= {"image/encoded": png.getvalue(), "image/object/class/text": ["cat"]}
    tfr.write("in.record", [record | {"image/filename": f"{n}.png"} for n in range(4)])
    tfr.write("plain.record", [{"id": n} for n in range(10)])
    Path("in.jsonl").write_text('{"id": 1}\n')
    Path("in.csv").write_text("id\n1\n")
    os.makedirs("photos/cat")
    Path("photos/cat/a.png").write_bytes(png.getvalue())


@pytest.mark.parametrize(("line", "output"), COMMANDS.items())
def test_a_file_is_replaced_only_with_overwrite(line, output, capsys):
    if "in.parquet" in line:
        assert run("unpack parquet plain.record -o in.parquet") == 0
    Path(output).parent.mkdir(exist_ok=True)
    Path(output).write_text("notes")
    before = files()
    assert run(line) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert files() == before
    assert run(f"{line} --overwrite") == 0
    assert Path(output).read_bytes() != b"notes"


@pytest.mark.parametrize(("line", "output"), COMMANDS.items())
def test_an_input_is_never_replaced(line, output):
    if "in.parquet" in line:
        assert run("unpack parquet plain.record -o in.parquet") == 0
    source = next((word for word in line.split() if os.path.isfile(word)), "photos/cat/a.png")
    Path(output).parent.mkdir(exist_ok=True)
    os.link(source, output)
    before = files()
    assert run(f"{line} --overwrite") == 2
    assert files() == before


@pytest.mark.parametrize("line", [line for line in COMMANDS if line.startswith("view")])
def test_view_replaces_what_it_wrote(line):
    assert [run(line), run(line)] == [0, 0]


@pytest.mark.parametrize("output", ["o/", "o.rec", "o/{split}/a", "o/ --shards 2", "memory://o/"])
@pytest.mark.parametrize("third", ["test", "holdout"])
def test_splitting_again_leaves_no_old_split(output, third, tmp_path, capsys):
    line = (
        f"copy plain.record -o {output.replace('://', f'://{tmp_path.name}/')} --overwrite --split"
    )
    for _ in range(2):
        assert run(f"{line} train=.6,val=.2,{third}=.2") == 0
    assert run(f"{line} train=.8,val=.2") == 2
    assert "may share records" in capsys.readouterr().err


@pytest.mark.parametrize("line", ["copy d -o d/b", "copy d -o d/e/b", "fix d -o d/e/ --clip"])
def test_a_source_folder_gets_no_copy_of_itself(line):
    tfr.copy("in.record", "d/a")
    assert run(f"{line} --overwrite") == 2
    assert os.listdir("d") == ["a"]


def test_pack_adds_to_a_label_map_of_the_user_only_with_overwrite():
    Path("label_map.pbtxt").write_text(text := 'item { id: 1 name: "truck" }')
    assert run("pack folders photos -o out.record") == 2
    assert Path("label_map.pbtxt").read_text() == text
    assert run("pack folders photos -o out.record --overwrite") == 0
    assert "cat" in Path("label_map.pbtxt").read_text()
