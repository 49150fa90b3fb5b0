from itertools import islice, repeat

import pytest

import tfrecord_lite as tfr


def test_the_order_never_changes():
    drawn = tfr.mix([[*"abcde"], [*"VWXYZ"]], [2, 1], seed=7, until="all")
    assert "".join(drawn) == "abcVdWXYeZ"


def test_weights_are_the_rates():
    endless = tfr.mix([repeat(0), repeat(1), repeat(2)], [6, 0, 2], seed=0, until="first")
    drawn = list(islice(endless, 20_000))
    assert drawn.count(1) == 0
    assert drawn.count(2) == pytest.approx(5000, abs=250)


def test_by_default_every_item_comes_once_and_in_its_order():
    drawn = list(tfr.mix([range(3000), [], range(-1, -20, -1)], seed=1))
    assert [n for n in drawn if n >= 0] == [*range(3000)]
    assert [n for n in drawn if n < 0] == [*range(-1, -20, -1)]


@pytest.mark.parametrize("until", [None, "all"])
def test_without_weights_a_small_source_lasts_to_the_end(tmp_path, until):
    small = tfr.Dataset(tfr.write(tmp_path / "a", [{"y": 1}] * 100), {"y": int})
    orders = [
        [record["y"] for record in tfr.mix([small, [{"y": 0}] * 900], seed=seed, until=until)]
        for seed in (0, 0, 1)
    ]
    assert orders[0] == orders[1] != orders[2]
    tenths = [sum(orders[0][start : start + 100]) for start in range(0, 1000, 100)]
    assert tenths == pytest.approx([10] * 10, abs=1)


@pytest.mark.parametrize("claimed", [0, 2, 50])
def test_a_wrong_length_loses_no_item(claimed):
    class Estimated(list):
        def __len__(self):
            return claimed

    assert sorted(tfr.mix([Estimated(range(10)), range(10, 20)], seed=0)) == [*range(20)]


@pytest.mark.parametrize("weights", [None, [9, 1]])
def test_until_is_required_where_a_source_can_run_out_early(weights):
    stream = (n for n in range(50))
    with pytest.raises(ValueError, match=r'until="first".*until="all"'):
        tfr.mix([stream if weights is None else range(50), range(50, 60)], weights, seed=0)
    assert sorted(tfr.mix([stream, range(50, 60)], weights, seed=0, until="all")) == [*range(60)]


def test_one_source_needs_no_until():
    assert list(tfr.mix([(n for n in range(3)), [7]], [1, 0], seed=0)) == [0, 1, 2]


def test_until_first_without_weights_balances_the_sources():
    drawn = list(tfr.mix([[0] * 200, [1] * 5000], seed=0, until="first"))
    assert drawn.count(1) == pytest.approx(200, abs=60)


def test_until_first_stops_when_one_runs_out():
    drawn = list(tfr.mix([repeat(-1), range(200)], seed=1, until="first"))
    assert [n for n in drawn if n >= 0] == [*range(200)]
    assert len(drawn) == pytest.approx(400, abs=80)


def test_no_iterables_give_no_items():
    assert list(tfr.mix([], seed=0)) == []


@pytest.mark.parametrize(
    "weights", [[1], [1, -1], [0, 0], [1, float("nan")], [float("nan"), 1], [1, float("inf")]]
)
def test_bad_weights_are_refused_at_the_call(weights):
    with pytest.raises(ValueError, match="weights"):
        tfr.mix([[1], [2]], weights, seed=0)


def test_paths_and_an_unknown_until_are_refused():
    with pytest.raises(TypeError, match=r"read\(a\)"):
        tfr.mix(["a.tfrecord", "b.tfrecord"], seed=0)
    with pytest.raises(ValueError, match="until"):
        tfr.mix([[1]], seed=0, until="last")
