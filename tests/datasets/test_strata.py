import io
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrecord_lite as tfr

SPLITS = {"train": 0.7, "val": 0.2, "test": 0.1}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(labels):
    tfr.write("in", ({"id": n, "c": np.array(row, np.int64)} for n, row in enumerate(labels)))


def split(source="in", splits=SPLITS, **options):
    written = tfr.copy(source, "out/", splits=splits, stratify="c", overwrite=True, **options)
    return {each.split: [r["id"] for r in tfr.read(each.paths, {"id": int})] for each in written}


@settings(max_examples=settings().max_examples // 3)
@given(st.lists(st.integers(10, 60), min_size=1, max_size=8), st.integers(0, 9))
def test_each_split_is_within_one_record_of_each_class(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    write(labels[:, None])
    parts = split(seed=seed)
    assert sorted(n for part in parts.values() for n in part) == [*range(len(labels))]
    for name, part in parts.items():
        counts = np.bincount(labels[part], minlength=len(sizes))
        assert (abs(counts - SPLITS[name] * np.array(sizes)) < 1).all()


@pytest.mark.filterwarnings("ignore:The split .* lacks")
@pytest.mark.parametrize("seed", range(5))
def test_rare_values_in_lists_reach_every_split(seed):
    random, weights = np.random.default_rng(seed), 1 / np.arange(1, 21)
    labels = [
        random.choice(20, random.integers(0, 5), p=weights / sum(weights)) for _ in range(100)
    ]
    write(labels)
    val = split(splits={"train": 0.8, "val": 0.2}, seed=seed)["val"]
    totals = Counter(value for row in labels for value in set(row))
    in_val = Counter(value for number in val for value in set(labels[number]))
    assert abs(len(val) - 20) <= 3
    assert all(0 < in_val[value] < total for value, total in totals.items() if total > 1)
    assert all(abs(in_val[value] - total / 5) <= 3 for value, total in totals.items())


def test_many_rare_values_do_not_change_the_sizes():
    write([n // 2] for n in range(100))
    with pytest.warns(UserWarning, match="'val' lacks 30 of the 50 values of 'c'"):
        parts = split(splits={"train": 0.8, "val": 0.2})
    assert [*map(len, parts.values())] == [80, 20]


def test_the_splits_depend_only_on_the_seed_and_the_records(folder):
    write([n % 3] for n in range(60))
    parts = split()
    assert split(io.BytesIO((folder / "in").read_bytes()), drop="c") == parts
    assert {name: sorted(part) for name, part in split(shuffle=True).items()} == parts
    assert split(seed=1) != parts
    assert [len(part) for part in split(where="c = 1").values()] == [14, 4, 2]


def test_text_floats_steps_and_absent_keys_are_all_strata():
    values = [{"c": "cat"}, {"c": np.nan}, {"c": tfr.FeatureList([[1], [2]])}, {}]
    tfr.write("in", (tfr.encode({"id": n} | values[n % 4]) for n in range(40)))
    assert Counter(n % 4 for n in split()["val"]) == dict.fromkeys(range(4), 2)


def test_mistakes():
    tfr.write("in", [{"label": 1, "image": bytes(2000)}])
    with pytest.raises(ValueError, match="stratify= needs splits="):
        tfr.copy("in", "out", stratify="label")
    with pytest.raises(ValueError, match="Did you mean 'label'"):
        tfr.copy("in", "out/", splits=SPLITS, stratify="labels")
    with pytest.raises(ValueError, match="Choose a key that holds classes"):
        tfr.copy("in", "out/", splits=SPLITS, stratify="image")
