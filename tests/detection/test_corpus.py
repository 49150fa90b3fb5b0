import pytest

import tfrecord_lite as tfr
from tfrecord_lite import detection

DATASETS = {
    "raccoon/test.record": "raccoon/label_map.pbtxt",
    "roboflow-chess/pieces.tfrecord": "roboflow-chess/pieces_label_map.pbtxt",
    "tfmodels-pets-repaired/pets_examples.record": "tfmodels-label-maps/pet_label_map.pbtxt",
}


@pytest.mark.parametrize(("records", "label_map"), DATASETS.items())
def test_real_datasets_are_valid(corpus, records, label_map):
    findings = detection.check(corpus / records, label_map=corpus / label_map, decode=True)
    assert {finding.code for finding in findings} <= {"class-unused"}


@pytest.mark.parametrize("name", [*DATASETS, "datumaro-*/*.tfrecord", "tfmodels-deeplab-voc"])
def test_real_records_are_written_back_unchanged(corpus, tmp_path, name):
    detection.write(tmp_path / "out", detection.read(corpus / name))
    assert [*tfr.read_records(tmp_path / "out")] == [*map(tfr.encode, tfr.read(corpus / name))]


def test_every_label_map_loads(corpus):
    maps = {path.stem: detection.LabelMap.load(path) for path in corpus.glob("*/*.pbtxt")}
    assert (len(maps["mscoco_label_map"]), maps["mscoco_label_map"][90]) == (80, "toothbrush")
    assert len(maps["fgvc_2854_classes_label_map"]) == 2854
    assert maps["ava_action_list_v2.2"] == {label: f"label_{label}" for label in range(5)}


def test_every_config_loads(corpus):
    pipelines = {path.name[:7]: detection.load_pipeline(path) for path in corpus.glob("*/*.config")}
    classes = {name: pipeline.num_classes for name, pipeline in pipelines.items()}
    assert classes == {"centern": 90, "context": 48, "lstm_ss": 30, "ssd_mob": 1}
    assert all(pipeline.train and pipeline.eval for pipeline in pipelines.values())
