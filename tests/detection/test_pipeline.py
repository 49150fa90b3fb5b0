from collections import Counter
from itertools import islice

import pytest

from tests.detection.records import LABELS, stored
from tfrecord_lite import detection

WHOLE = """
[some.extension] { steps: 4 }
model { faster_rcnn { num_classes: 3 anchors { scales: [0.25, -1e-3] on: True } } }
train_config: { batch_size: 8, fine_tune_checkpoint: "a" 'b' }  # not C:\\here
train_input_reader: {
  label_map_path: "map.pbtxt"
  tf_record_input_reader { input_path: ["data/cat-?.record", "data/dog-*"] input_path: "data/owl*" }
}
eval_input_reader { shuffle: false tf_record_input_reader { input_path: "data/cat-0.record" } }
eval_input_reader { tf_record_input_reader { input_path: "data/gone.record" } }
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "data").mkdir()
    detection.LabelMap(LABELS).save(folder / "map.pbtxt")
    for name in LABELS.values():
        for shard in range(2):
            records = [{"image/source_id": f"{name}-{shard}-{n:03}"} for n in range(200)]
            stored(folder / "data" / f"{name}-{shard}.record", records)
    stored(folder / "data" / "train-é.record", [])
    return folder


@pytest.fixture
def load(project):
    def load(text, **options):
        (project / "pipeline.config").write_text(text, encoding="utf-8-sig", newline="\r\n")
        return detection.load_pipeline(project / "pipeline.config", **options)

    return load


def ids(samples):
    return [sample.source_id for sample in samples]


def reader(settings=""):
    return f'{settings} input_path: ["data/cat*", "data/dog*", "data/owl*"]'


@pytest.mark.filterwarnings("error")
def test_a_whole_config(load, project):
    pipeline = load(WHOLE)
    assert (pipeline.num_classes, pipeline.train.label_map) == (3, LABELS)
    assert pipeline.train.files == sorted(map(str, project.glob("data/???-?.record")))
    assert (pipeline.eval, pipeline.eval.label_map) == (pipeline.evals[0], None)
    assert next(pipeline.train.read()).label_map == LABELS
    with pytest.raises(FileNotFoundError, match=r"input_path 'data/gone.record' matches no file"):
        pipeline.evals[1].read()


@pytest.mark.parametrize(
    "wrapping",
    ["train_input_reader { tf_record_input_reader { %s } }", "tf_record_input_reader { %s }", "%s"],
)
def test_fragments(load, wrapping):
    pipeline = load(wrapping % 'input_path: "data/cat*"')
    assert (len(pipeline.train.files), pipeline.eval, pipeline.num_classes) == (2, None, None)


def test_a_model_alone(load):
    pipeline = load("ssd { num_classes: 5 }")
    assert (pipeline.num_classes, pipeline.train) == (5, None)


def test_where_relative_paths_start(load, project, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    here = stored(tmp_path / "data" / "cat-0.record", [])
    text = 'input_path: "data/cat-0.record"'
    assert load(text, root=tmp_path).train.files == [str(here)]
    monkeypatch.chdir(tmp_path)
    assert load(text).train.files == [str(here)]
    with pytest.raises(FileNotFoundError):
        _ = load('input_path: "data/dog*"', root=tmp_path).train.files


@pytest.mark.parametrize(
    "path", [r"data\train-é.record", r"data\tr*", r".\data\\train-\303\251.record", r"data\*é*"]
)
def test_a_lone_backslash_is_a_separator_with_a_warning(load, path):
    with pytest.warns(UserWarning, match=r"line 2: .*\\t as a tab"):
        pipeline = load(f'shuffle: true\ninput_path: "{path}"')
    (file,) = pipeline.train.files
    assert file.endswith("train-é.record")


@pytest.mark.parametrize("path", ["C:\\Users\\x\\2017\\a", "data\\", "\\\\server\\new"])
def test_backslashes_that_protobuf_refuses_load(load, path):
    with pytest.warns(UserWarning, match="backslashes"):
        pipeline = load(f'input_path: "{path}"\nnum_readers: 3')
    assert pipeline.train.num_readers == 3
    assert path.replace("\\", "/") in repr(pipeline.train)


@pytest.mark.filterwarnings("error")
def test_proper_escapes_give_no_warning(load):
    assert len(load(r'input_path: "data\\train-\303\251.record"').train.files) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train_input_reader {\n shuffle: TRUE\n}", r"pipeline\.config, line 2: .*true"),
        ("model {\n ssd {\n  unknown: @\n }\n}\n", "line 3"),
        ('train_input_reader {\n label_map_path: "a\n}', "line 2: .*quote"),
        ("train_config {\n batch_size: 1\n", "closing }"),
        ("a { " * 5000, "nested too deeply"),
        ("item { id: 1 }", "not a pipeline config"),
        ('"' + '\\"' * 2**17, "line 1: the line has over"),
    ],
    ids=range(7),
)
def test_a_bad_config_names_line_and_cause(load, text, message):
    with pytest.raises(ValueError, match=message):
        load(text)


def test_reading_shuffles_by_seed_and_epoch_and_gives_each_record_once(load):
    in_order = ids(load(reader("shuffle: false")).train.read())
    assert in_order == sorted(set(in_order))
    train = load(reader()).train
    shuffled = ids(train.read(seed=1))
    assert sorted(shuffled) == in_order
    assert {name[:3] for name in shuffled[:30]} == {"cat", "dog", "owl"}
    assert ids(islice(train.read(seed=1), 20)) == shuffled[:20]
    assert ids(islice(train.read(seed=2), 20)) != shuffled[:20]
    assert ids(islice(train.read(seed=1, epoch=1), 20)) != shuffled[:20]


def test_reading_follows_readers_buffer_and_sampling(load):
    first = ids(islice(load(reader("num_readers: 1 shuffle_buffer_size: 1")).train.read(), 200))
    assert first == [f"{first[0][:5]}-{n:03}" for n in range(200)]
    sampled = load(reader("shuffle: false sample_1_of_n_examples: 400")).train.read()
    assert ids(sampled) == ["cat-0-000", "dog-0-000", "owl-0-000"]


def test_weights_go_with_the_paths(load):
    train = load(reader("sample_from_datasets_weights: [3, 1, 0]")).train
    counts = Counter(name[:3] for name in ids(train.read(until="first")))
    assert (counts["cat"], counts["owl"]) == (400, 0)
    assert 90 < counts["dog"] < 180
    assert len(set(ids(train.read(until="all")))) == 800
    with pytest.raises(ValueError, match="has 2 for 3"):
        load(reader("sample_from_datasets_weights: [3, 1]")).train.read()
