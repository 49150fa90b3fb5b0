"""The gallery says what is partial, selected, out of date or unreachable, as the commands do."""

import json
import os
import shlex

import pytest

import tfrecord_lite as tfr
from tests.viz.helpers import sample_with
from tests.viz.pages import IS_IN_VIEW, card, choice, enlarge, ids, settle
from tfrecord_lite import detection, viz

pytestmark = [pytest.mark.extras, pytest.mark.newest]

BOX, ELSEWHERE = (0.1, 0.1, 0.5, 0.5), (0.6, 0.6, 0.9, 0.9)


def predicted(*boxes):
    return detection.Boxes(boxes, labels=[1] * len(boxes), scores=[0.9] * len(boxes))


def numbered(count, value=0):
    return [{"x": bytes([value]) * 784, "label": n % 2, "number": n} for n in range(count)]


def add_condition(page, text):
    page.fill("#where", text)
    page.press("#where", "Enter")


def test_partial_counts_are_in_view_and_worst_first_follows_them(tmp_path, show_served, expect):
    def framed(samples):
        detection.write(tmp_path / "part.record", samples)
        return (tmp_path / "part.record").read_bytes()

    def good(n):
        return sample_with(BOX, size=(40 + n, 30), predictions=predicted(BOX), filename=f"{n}.png")

    reading, writing = (
        open(end, mode, buffering=0)  # noqa: SIM115
        for end, mode in zip(os.pipe(), ("rb", "wb"), strict=True)
    )
    with reading, writing:
        writing.write(framed(map(good, range(60))))
        page = show_served(reading, sort="errors", is_complete=False)
        expect(page.locator("#partial")).to_contain_text("60 records so far")
        expect(page.locator("#no-findings")).to_have_text("None so far")
        page.evaluate("scrollTo(0, 1500)")
        writing.write(framed([sample_with(BOX, predictions=predicted(ELSEWHERE))]))
        expect(page.locator("#list-scope")).to_have_text("This list covers the first 60 records.")
        assert page.locator("#status").evaluate(IS_IN_VIEW)
        page.evaluate("scrollTo(0, 1e6)")
        expect(page.locator("#list-scope")).to_be_hidden()
        expect(page.locator("#more")).to_be_visible()
        page.evaluate("scrollTo(0, 1500)")
        writing.write(framed([good(61)]))
        writing.close()
        expect(page.locator("#status")).to_be_hidden()
    assert page.evaluate("listing.count") == 62 and not page.is_visible("#more")
    page.evaluate("scrollTo(0, 0)")
    expect(page.locator(".card").first).to_have_attribute("data-id", "60")


def test_failed_requests_are_retried_and_a_stopped_server_is_named(tmp_path, browser, expect):
    tfr.write(tmp_path / "a.record", numbered(6))
    with browser.new_page() as page:
        with viz.serve(tmp_path / "a.record") as server:
            for name in ("overview", "list", "record"):
                page.route(f"**/{name}?*", lambda route: route.abort(), times=1)
            page.goto(server.url)
            expect(page.locator("#unreachable")).to_contain_text("does not answer")
            expect(page.locator(".card canvas")).to_have_count(6)
            expect(page.locator("#status")).to_be_hidden()
        expect(page.locator("#unreachable")).to_contain_text("does not answer")
        choice(page, "1").click()
        expect(page.locator("#filtered-text")).to_have_text("Not applied yet:")


def test_a_rewritten_file_is_said_to_have_changed(tmp_path, show_served, expect):
    page = show_served(numbered(200))
    tfr.write(tmp_path / "a.record", numbered(200, value=9))
    expect(page.locator("#status")).to_contain_text("a.record has changed")
    page.keyboard.press("End")
    expect(card(page, 199).locator(".badge")).to_have_text("file-changed")
    card(page, 199).click()
    expect(page.locator("#viewer-status")).to_contain_text("has changed")
    expect(page.locator("#viewer-findings")).to_contain_text("Start again")
    assert "undefined" not in page.inner_text("#viewer-findings")


def test_conditions_combine_and_an_unknown_key_is_named(show_served, expect):
    page = show_served(numbered(8))
    add_condition(page, "label = 1")
    add_condition(page, "numbr > 2")
    expect(page.locator("#problem")).to_contain_text("no record has the key 'numbr'")
    expect(page.locator("#where")).to_have_value("numbr > 2")
    add_condition(page, "number > 2")
    assert ids(page) == [3, 5, 7]
    add_condition(page, "len(weights) = 0")
    expect(page.locator("#status")).to_contain_text("no record has the key 'weights'")
    page.get_by_label("Remove the filter label = 1").click()
    page.reload()
    assert ids(page) == [3, 4, 5, 6, 7]


def test_the_selection_missing_images_and_a_refusal_are_stated(tmp_path, show, expect):
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / "1.png").write_bytes(sample_with().encoded)
    samples = [detection.Sample(predictions=predicted(BOX), filename=f"{n}.png") for n in range(4)]
    page = show(samples, images=tmp_path / "images", start=1)
    expect(page.locator("#status")).to_contain_text("2 records had no pixels. No image in images=")
    expect(page.locator("#status")).to_contain_text("selected by start=1")
    with pytest.raises(ValueError, match="no true box") as refusal:
        detection.evaluate(tmp_path / "a.record")
    assert str(refusal.value) in page.inner_text("#notices")


def test_a_record_that_evaluate_cannot_read_stops_the_scores(tmp_path, show_file):
    detection.write(tmp_path / "b.record", [sample_with(BOX, predictions=predicted(BOX))])
    (record,) = tfr.read(tmp_path / "b.record")
    page = show_file([record, record | {"image/object/bbox/xmin": [0.1, 0.2]}])
    with pytest.raises(tfr.DecodeError) as refusal:
        detection.evaluate(tmp_path / "a.record")
    assert str(refusal.value) in page.inner_text("#notices") and not page.is_visible("#outcomes")


def test_a_finding_has_the_fix_command_that_check_prints(tmp_path, show, cli):
    detection.write(tmp_path / "b.record", [sample_with(BOX)])
    (record,) = tfr.read(tmp_path / "b.record")
    page = show([record | {"image/object/bbox/xmax": [1.2]}], label_map=None)
    report = json.loads(cli("check", tmp_path / "a.record", "--json", status=1).stdout)
    (command,) = [each["command"] for each in report["findings"] if each["command"]]
    assert "--clip" in shlex.split(command)
    choice(page, "box-out-of-range").click()
    assert settle(page).inner_text("#notices .command") == command
    assert enlarge(page, 0).inner_text("#viewer-findings .command") == command
