"""What a notebook shows of records, batches and the results of the tools."""

import numpy as np
import pytest

import tfrecord_lite as tfr
from tfrecord_lite import detection

MARKUP = "<img src=x><b>&amp;"


def test_records_and_batches_print_briefly(tmp_path):
    blob = bytes(100_000)
    record = {"image": blob, "words": [b"a"] * 900, "frames": tfr.FeatureList([blob] * 30)}
    tfr.write(tmp_path / "a", [record] * 8)
    for value in (next(tfr.read(tmp_path / "a")), next(tfr.read_batches(tmp_path / "a"))):
        assert "(100,000 bytes)" in repr(value)
        assert len(repr(value)) < 4000
    assert len(repr(tfr.FeatureList([np.arange(900)] * 900))) < 500


def test_short_values_print_whole():
    assert repr(tfr.FeatureList([tfr.BytesList([b"a", b"b"]), None])) == "[[b'a', b'b'], None]"
    assert repr(tfr.Ragged([5, 6], [0, 2])) == "Ragged(values=array([5, 6]), offsets=array([0, 2]))"


@pytest.fixture
def results(tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    tfr.write(a, [{MARKUP: 1, "image/filename": MARKUP}] * 300)
    tfr.write(b, [{MARKUP: 2, "image/filename": MARKUP}])
    return tfr.describe(a), tfr.diff(a, b), detection.check(a)


def test_many_findings_are_a_list_that_prints_briefly(results):
    findings = results[2]
    assert isinstance(findings, list)
    assert len(findings) >= 300
    assert len(repr(findings)) + len(findings._repr_html_()) < 15_000


@pytest.mark.extras
@pytest.mark.newest
def test_results_are_tables_in_which_text_stays_text(browser, results):
    page = browser.new_page()
    for result, cell in zip(results, ["int64", "299", "image-missing"], strict=True):
        page.set_content(result._repr_html_())
        cells = page.locator("td").all_inner_texts()
        assert cell in cells
        assert any(MARKUP in each for each in cells)
        assert page.locator("img, b").count() == 0
