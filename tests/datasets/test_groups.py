"""`copy` with `group` and `unique`."""

import io
import itertools
from collections import Counter

import numpy as np
import pytest

import tfrecord_lite as tfr


@pytest.fixture
def copied(tmp_path):
    """Copies records, and gives those of each output."""

    def run(records, **options):
        # Encoded one by one, so that a key's kind may vary as it does in merged files.
        tfr.write(tmp_path / "in", [tfr.encode(row | {"n": n}) for n, row in enumerate(records)])
        written = tfr.copy(tmp_path / "in", tmp_path / "out", overwrite=True, **options)
        return [[row["n"] for row in tfr.read(each.paths, {"n": int})] for each in written]

    return run


def videos(sizes):
    return [{"video": video} for video, size in enumerate(sizes) for _ in range(size)]


def assert_whole_groups(records, parts):
    assert sorted(itertools.chain(*parts)) == [*range(len(records))]
    groups = [{records[n]["video"] for n in part} for part in parts]
    assert sum(map(len, groups)) == len(set.union(*groups))


@pytest.mark.parametrize("fractions", [(0.8, 0.2), (0.5, 0.5), (0.7, 0.2, 0.1)])
@pytest.mark.parametrize("seed", range(4))
def test_few_groups_get_the_best_division(copied, fractions, seed):
    sizes = np.random.default_rng(seed).integers(1, 60, 7)
    records = videos(sizes)
    parts = copied(records, splits=dict(zip("abc", fractions, strict=False)), group="video")
    assert_whole_groups(records, parts)

    def error(counts):
        return ((np.array(counts) - np.array(fractions) * len(records)) ** 2).sum()

    ways = itertools.product(range(len(fractions)), repeat=len(sizes))
    best = min(error(np.bincount(way, sizes)) for way in ways if len(set(way)) == len(fractions))
    assert error([*map(len, parts)]) == pytest.approx(best)


@pytest.mark.parametrize("sizes", [[*range(1, 50)], [700] + [1] * 300, [3, 40, 9, 21] * 20])
def test_many_groups_meet_the_fractions(copied, sizes):
    records, fractions = videos(sizes), {"a": 0.7, "b": 0.1, "c": 0.1, "d": 0.1}
    parts = copied(records, splits=fractions, group="video")
    assert_whole_groups(records, parts)
    for part, fraction in zip(parts, fractions.values(), strict=True):
        assert abs(len(part) - fraction * len(records)) < 1


def test_no_split_is_empty(copied):
    parts = copied(videos([50, 50, 50]), splits="a=98,b=1,c=1", group="video")
    assert [*map(len, parts)] == [50, 50, 50]


def test_the_seed_decides_and_shuffling_does_not(copied):
    records, options = videos(range(1, 30)), {"splits": "a=.8,b=.2", "group": "video"}
    parts = copied(records, **options)
    assert [*map(sorted, copied(records, shuffle=True, **options))] == parts
    assert copied(records, seed=1, **options) != parts


@pytest.mark.parametrize("is_one_hot", [False, True])
def test_groups_are_stratified(copied, is_one_hot):
    records = videos([4, 6] * 50)
    classes = [(record["video"] >= 70) + (record["video"] >= 90) for record in records]
    for record, label in zip(records, classes, strict=True):
        record["label"] = np.eye(3)[label] if is_one_hot else label
    parts = copied(records, splits="a=.8,b=.2", group="video", stratify="label")
    assert_whole_groups(records, parts)
    assert Counter(classes[n] for n in parts[1]) == {0: 70, 1: 20, 2: 10}


def test_a_rare_class_reaches_every_split_or_is_named(copied):
    records = [each | {"label": int(each["video"] < 3)} for each in videos([5] * 60)]
    options = {"splits": "a=.8,b=.1,c=.1", "group": "video", "stratify": "label"}
    assert all(min(part) < 15 for part in copied(records, **options))
    with pytest.warns(UserWarning, match="too few groups have them: 1"):
        copied(records[5:], **options)


def test_shared_values_join_groups(copied):
    values = [[1], [2], [3], "3", [2, 1], [2.0], [4, 3], tfr.FeatureList([[4], [4]])]
    parts = copied([{"video": value} for value in values], splits="a=.5,b=.5", group="video")
    assert sorted(parts) == [[0, 1, 4, 5], [2, 3, 6, 7]]


def test_a_whole_float_is_in_the_group_of_its_integer(copied):
    values = [0, -0.0, "0", 1_234_567, 1_234_567.0, "1234567"]
    with pytest.raises(ValueError, match="only 2 groups"):
        copied([{"video": value} for value in values], splits="a=.4,b=.3,c=.3", group="video")


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        (videos([2, 2]), {"group": "vidoe"}, "no record has the key 'vidoe'.*'video'"),
        (videos([2, 2]), {"unique": "vidoe"}, "no record has the key 'vidoe'.*'video'"),
        (videos([2, 2]), {"unique": "zzz", "limit": 3}, "has the key 'zzz'"),
        (videos([2, 2]), {"group": "video", "stratify": "zzz"}, "no record has the key 'zzz'"),
        ([{}, *videos([2])], {"group": "video", "limit": 1}, "no record of the 1 read has the key"),
        (videos([2, 2]), {"group": "video", "splits": None}, "group= needs splits="),
        (videos([4]), {"group": "video"}, "only 1 group, too few for 2 splits"),
        ([*videos([2, 2]), {}], {"group": "video"}, "record 4 has no value for 'video'"),
    ],
)
def test_refusals_write_nothing(copied, tmp_path, records, options, message):
    with pytest.raises(ValueError, match=message):
        copied(records, **{"splits": "a=.5,b=.5"} | options)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_records_without_a_group_can_be_left_out(copied):
    parts = copied(
        [*videos([2, 2]), {}], splits="a=.5,b=.5", group="video", where='len("video") > 0'
    )
    assert sorted(parts) == [[0, 1], [2, 3]]


def test_unique_compares_whole_values(copied):
    steps = [tfr.FeatureList([[1], [2]]), tfr.FeatureList([[1, 2]])]
    values = [1, "1", 1.0, np.nan, [1, 2], [2, 1], ["a", "b"], "ab", b"x" * 5000, *steps]
    records = [{"id": value} for value in values] + [{}]
    count = len(records)
    assert copied(records * 2, unique="id") == [[*range(count), 2 * count - 1]]


@pytest.mark.parametrize("shuffle", [False, True])
def test_splits_count_the_unique_records(copied, shuffle):
    records = [{"id": n % 100, "video": n % 10} for n in range(3000)]
    parts = copied(records, unique="id", group="video", splits="a=.8,b=.2", shuffle=shuffle)
    assert [*map(len, parts)] == [80, 20]
    assert_whole_groups(records[:100], parts)


def test_unique_comes_before_map_and_group_after_it(copied):
    def add_video(record):
        return {"id": 0, "video": record["id"] // 2}

    options = {"splits": "a=.5,b=.5", "map": add_video, "schema": {"id": int}}
    parts = copied([{"id": n % 4} for n in range(8)], unique="id", group="video", **options)
    assert sorted(parts) == [[0, 1], [2, 3]]


def test_a_stream_and_the_command_agree(cli, tmp_path):
    tfr.write(tmp_path / "in", [{"id": n % 50, "video": n % 10} for n in range(100)])
    flags = ["--split", "a=.8,b=.2", "--group", "video", "--unique", "id"]
    cli("copy", tmp_path / "in", "-o", tmp_path / "x", *flags)
    stream = io.BytesIO((tmp_path / "in").read_bytes())
    written = tfr.copy(stream, tmp_path / "y", splits="a=.8,b=.2", group="video", unique="id")
    assert [each.records for each in written] == [40, 10]
    assert (tmp_path / "x-b").read_bytes() == (tmp_path / "y-b").read_bytes()
