"""`pack` and `fix` put a label map beside their output by one rule, which loses no other map."""

from pathlib import Path

import pytest

import tfrecord_lite as tfr
from tests.detection.annotations.support import voc, write_files
from tests.detection.records import record
from tfrecord_lite import detection
from tfrecord_lite.detection import LabelMap

USUAL, OWN = "out/label_map.pbtxt", "out/train_label_map.pbtxt"
CAT, OWL = b"item { id: 1 name: 'cat' }", b"# mine\nitem { id: 7 name: 'owl' }"
LATIN_1 = "item { id: 1 name: 'bête' }".encode("latin-1")
BOTH = {1: "cat", 2: "dog"}

pytestmark = pytest.mark.filterwarnings("ignore:.*holds other classes")


@pytest.fixture(params=["pack", "fix"])
def write(request, tmp_path, monkeypatch):
    """Writes the boxes of one class, and returns the path of their label map."""
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()
    write_files("d", {"a.xml": voc(("cat", 1, 2, 30, 40), ("dog", 5, 5, 40, 25)), "a.jpg": None})
    tfr.write("in.record", [record(0)])

    def write(name, output="out/train.record", label_map=BOTH):
        options = {"label_map": label_map, "classes": [name], "overwrite": True}
        if request.param == "pack":
            return detection.pack("voc", "d", output, **options).label_map
        return detection.fix("in.record", output, **options).label_map_path

    return write


def contents():
    return {path.as_posix(): path.read_bytes() for path in Path("out").iterdir()}


@pytest.mark.parametrize(
    ("existing", "expected"),
    [
        ({}, USUAL),
        ({USUAL: b""}, USUAL),
        ({USUAL: CAT}, USUAL),
        ({USUAL: OWL}, OWN),
        ({USUAL: b"cat\ndog\n"}, OWN),
        ({USUAL: LATIN_1}, OWN),
        ({USUAL: OWL, OWN: CAT}, OWN),
        ({USUAL: OWL, OWN: OWL}, None),
        ({USUAL: OWL, OWN: LATIN_1}, None),
    ],
)
def test_a_users_file_is_never_changed(write, existing, expected):
    write_files(".", existing)
    if expected is None:
        with pytest.raises(FileExistsError, match="use another folder"):
            write("cat")
        assert contents() == existing
    else:
        assert write("cat") == expected
        assert LabelMap.load(expected) == {1: "cat"}
        assert all(contents()[name] == data for name, data in existing.items() if data)


def test_a_command_replaces_its_own_map_along_with_the_records(write):
    write_files(".", {USUAL: OWL, "out/val.record": b""})
    assert write("cat") == write("dog") == OWN
    assert LabelMap.load(OWN) == {2: "dog"}


def test_a_map_that_other_records_use_is_kept(write):
    assert write("dog", "out/val.record") == USUAL
    assert write("cat", "out/train.a.record") == OWN
    before = contents()
    with pytest.raises(FileExistsError):
        write("dog", "out/train.b.record", {1: "cat", 5: "dog"})
    assert contents() == before


def test_the_given_map_is_kept_even_if_the_command_wrote_it(write):
    write_files(".", {USUAL: OWL})
    write("cat")
    Path(OWN).write_text(Path(OWN).read_text() + "item { id: 2 name: 'dog' }")
    before = contents()
    with pytest.raises(ValueError, match="would overwrite the input"):
        write("dog", label_map=OWN)
    assert contents() == before
