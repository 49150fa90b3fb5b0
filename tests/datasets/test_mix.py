from itertools import islice, repeat

import pytest

import tfrecord_lite as tfr


def test_the_order_never_changes():
    assert "".join(tfr.mix([[*"abcde"], [*"VWXYZ"]], [2, 1], seed=7)) == "abcVdWXYeZ"


def test_weights_are_the_rates():
    drawn = list(islice(tfr.mix([repeat(0), repeat(1), repeat(2)], [6, 0, 2], seed=0), 20_000))
    assert drawn.count(1) == 0
    assert drawn.count(2) == pytest.approx(5000, abs=250)


def test_by_default_every_item_comes_once_and_in_its_order():
    drawn = list(tfr.mix([range(3000), [], range(-1, -20, -1)], seed=1))
    assert [n for n in drawn if n >= 0] == [*range(3000)]
    assert [n for n in drawn[:100] if n < 0] == [*range(-1, -20, -1)]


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
