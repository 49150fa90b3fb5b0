import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrecord_lite as tfr
from tfrecord_lite.detection import LabelMap

TYPED = "# Pets\nitem {\n  id: 2\n  name: 'café'\n}\nitem: { name: \"cat\", id: 1, }\n"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "map.pbtxt").write_bytes(text.encode(encoding))
        return LabelMap.load(tmp_path / "map.pbtxt")

    return load


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_files_as_editors_save_them(load, line_end, encoding):
    assert [*load(TYPED.replace("\n", line_end), encoding).items()] == [(1, "cat"), (2, "café")]


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("cp1252", 4)])
def test_other_encodings_are_refused_with_the_remedy(load, encoding, line):
    with pytest.raises(ValueError, match=f"line {line}: .* save it again as UTF-8"):
        load(TYPED, encoding)


@given(st.dictionaries(st.integers(0, 2**31 - 1), st.text(), min_size=1))
def test_any_names_survive_saving(tmp_path, names):
    LabelMap(names).save(tmp_path / "map.pbtxt")
    assert LabelMap.load(tmp_path / "map.pbtxt") == names


def test_a_loaded_map_keeps_both_names_and_its_keypoints(load, tmp_path):
    labels = load(
        'item { id: 1 name: "/m/01" display_name: "cat" keypoints { id: 0 label: "ear" }}'
    )
    pickle.loads(pickle.dumps(labels)).save(tmp_path / "again.pbtxt")
    again = LabelMap.load(tmp_path / "again.pbtxt")
    assert (again[1], again.id_of("/m/01"), again.id_of("cat")) == ("cat", 1, 1)
    assert 'label: "ear"' in (tmp_path / "again.pbtxt").read_text()


def test_duplicates_resolve_as_in_tensorflow(load):
    labels = load(
        "item {id: 5 name: 'a'} item {id: 2 name: 'a'} item {id: 2 name: 'b'}"
        "item {id: 4 name: 'c'} item {id: 3 name: 'd' display_name: 'c'}"
    )
    assert (labels[2], labels.id_of("a"), labels.id_of("c"), labels.id_of("A")) == ("a", 2, 4, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item {\n id: 1\n nmae: 'a'\n}", r"map\.pbtxt, line 3: .*nmae"),
        ("item {\n id: one\n}", "line 2: .*integer"),
        ("item {\n name: cat\n}", "line 2: Expected string"),
        ("item {\n name: \u2018cat\u2019\n}", "line 2: .*straight quotes"),
        ("item {\n id: 1 name: 'a'\n id: 2 name: 'b'\n}", 'line 3: .*multiple "id"'),
        ("item {\n id: 1\n", 'Expected "}"'),
        ("item { id: 1 name: '{' } # {\nitem { id: -1 name: 'a' }", "line 2: .*Ids start at 1"),
        ("itme {\n id: 1\n}", "line 1: .*itme"),
        ("cat\ndog\n", "looks like a list or table of class names"),
        ("id,name\n1,cat\n", "looks like a list or table of class names"),
        ('{"1": "cat"}', "looks like JSON"),
        ("# classes\nnc: 1\nnames: [cat]\n", "looks like YOLO's data.yaml"),
        ("model { ssd { num_classes: 1 } }", "looks like a pipeline config"),
        ("\n<!DOCTYPE html>\n<html>", "looks like a web page"),
        ("{\\rtf1\\ansi item", "plain text"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("# nothing\n", "holds no class"),
        ("#" * (2**23 + 1), "limit of 8 MiB"),
    ],
    ids=range(18),
)
def test_a_bad_file_names_line_and_cause(load, text, message):
    with pytest.raises(ValueError, match=message):
        load(text)


def test_a_record_file_is_named_as_such(tmp_path):
    tfr.write(tmp_path / "a.record", [{"bytes": b"\xff"}])
    with pytest.raises(ValueError, match="is a TFRecord file"):
        LabelMap.load(tmp_path / "a.record")


def test_saving_creates_the_folder_and_replaces_the_file_whole(tmp_path):
    path, earlier = tmp_path / "new" / "map.pbtxt", tmp_path / "earlier"
    LabelMap({1: "cat"}).save(path)
    earlier.hardlink_to(path)
    LabelMap({1: "dog"}).save(path)
    assert "cat" in earlier.read_text()
    assert (LabelMap.load(path), [*path.parent.iterdir()]) == ({1: "dog"}, [path])


@pytest.mark.extras
def test_a_url_is_saved_and_loaded():
    LabelMap({1: "cat"}).save("memory://label-maps/map.pbtxt")
    assert LabelMap.load("memory://label-maps/map.pbtxt") == {1: "cat"}


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        ({"cat": 1}, "Exchange the keys"),
        ({"1": "cat"}, r"int\(\)"),
        ({1: {"id": 1, "name": "cat"}}, "category index"),
        (["cat"], "enumerate"),
        ("map.pbtxt", "LabelMap.load"),
    ],
)
def test_a_map_goes_from_id_to_name(names, advice):
    with pytest.raises(TypeError, match=f'1: "cat".*{advice}'):
        LabelMap(names)


def test_a_graph_is_named(tmp_path):
    (tmp_path / "graph.pbtxt").write_text('node {\n  name: "num_classes"\n  op: "Const"\n}\n')
    with pytest.raises(ValueError, match="looks like a TensorFlow graph"):
        LabelMap.load(tmp_path / "graph.pbtxt")
