"""The served gallery: its server over HTTP, and what only it can do in a browser."""

import base64
import gzip
import http.client
import io
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest
from PIL import Image

import tfrecord_lite as tfr
from tests.marks import needs_signals
from tests.viz.helpers import encoded, noise, sample_with
from tests.viz.pages import card, choice, counts, enlarge, ids, settle
from tfrecord_lite import viz

BOX = (0.25, 0.4, 0.75, 0.9)
EVERYTHING = {
    "search": "",
    "where": [],
    **dict.fromkeys(["classes", "codes", "outcomes", "hidden"], ()),
    "cell": None,
    "step": 0,
    "order": "source",
    "seed": 0,
}


def in_browser(test):
    return pytest.mark.extras(pytest.mark.newest(test))


def request(url, path=None, method="GET", **headers):
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.hostname, parts.port, timeout=60)) as connection:
        connection.request(method, path or parts.path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def ask(url, name, **parameters):
    status, body = request(url, f"{urlsplit(url).path}{name}?{urlencode(parameters)}")
    assert status == 200, body
    return json.loads(body)


def overview_when(url, is_ready=lambda overview: overview["isComplete"]):
    while not is_ready(overview := ask(url, "overview")):
        time.sleep(0.02)
    return overview


def listing(url, **query):
    overview_when(url)
    while (found := ask(url, "list", query=json.dumps(EVERYTHING | query), limit=999))["isPartial"]:
        pass
    return found


def titles(url, **query):
    return [ask(url, "record", id=id)["title"] for id in listing(url, **query)["ids"]]


def names(*numbers):
    return [f"p{n}" for n in numbers]


@pytest.fixture
def path(tmp_path):
    """Six records, each of another size."""
    records = ({"x": encoded(noise(8 + n, 8)), "name": f"p{n}", "label": n % 2} for n in range(6))
    tfr.write(tmp_path / "a.record", records)
    return tmp_path / "a.record"


def damage(path, index):
    sizes = [len(payload) + 16 for payload in tfr.read_records(path)]
    data = bytearray(path.read_bytes())
    data[sum(sizes[:index]) + 30] ^= 1
    path.write_bytes(data)


def test_it_answers_only_reads_with_its_token_and_host(path):
    with viz.serve(path) as server, viz.serve(path) as other:
        url, token = server.url, urlsplit(server.url).path
        assert url.startswith("http://127.0.0.1:") and token != urlsplit(other.url).path
        assert request(url)[0] == request(url, Host="localhost:9000")[0] == 200
        assert request(url, token.rstrip("/"))[0] == 302
        for host in (
            "example.invalid",
            "localhost.example.invalid",
            "127.0.0.1.example.invalid",
            "",
        ):
            assert request(url, Host=host)[0] == 403
        for wrong in ("/", "/overview", urlsplit(other.url).path, token[:-2] + "/"):
            assert request(url, wrong)[0] == 403
        for name in ("a.record", "../a.record", "gallery.js", str(path)):
            assert request(url, token + name)[0] == 404
        for method in ("POST", "PUT", "DELETE"):
            assert request(url, method=method)[0] == 501
        for bad in ("record", "record?id=a.record", "list?query=[", "list?query={}&start=-1"):
            assert request(url, token + bad)[0] == 400
        assert ask(url, "record", id=-1) is None and ask(url, "record", id=10**30) is None
    assert os.listdir(path.parent) == ["a.record"]


def test_it_takes_plain_compressed_and_streamed_sources_together(path):
    packed = path.with_name("b.gz")
    packed.write_bytes(gzip.compress(path.read_bytes()))
    with viz.serve([path, packed, io.BytesIO(packed.read_bytes())]) as server:
        assert titles(server.url) == names(*range(6)) * 3
        record = ask(server.url, "record", id=8)
        assert (record["path"], record["index"]) == (str(packed), 2)
        assert listing(server.url, where=["label = 1"])["ids"] == list(range(1, 18, 2))


@pytest.mark.extras
@pytest.mark.parametrize("has_ranges", [True, False])
def test_it_takes_a_url(path, has_ranges):
    from tests.storage.remote.servers import Web, running

    with running(Web()) as web:
        web.files["a.record"], web.has_ranges = path.read_bytes(), has_ranges
        with viz.serve(f"{web.url}/a.record") as server:
            assert titles(server.url) == names(*range(6))


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("index", [0, 2, 5])
def test_a_damaged_record_is_a_marked_tile(path, index, is_compressed):
    damage(path, index)
    if is_compressed:
        path.write_bytes(gzip.compress(path.read_bytes()))
    with viz.serve(path) as server:
        wanted = names(*range(6))
        wanted[index] = f"record {index}"
        assert titles(server.url) == wanted
        assert listing(server.url, codes=["unreadable-record"])["ids"] == [index]
        assert index not in listing(server.url, where=["label != 7"])["ids"]
    with viz.serve(path, where="label >= 0") as server:
        assert titles(server.url) == [name for name in wanted if name.startswith("p")]
        assert f"record {index} at byte" in overview_when(server.url)["notices"][0]["message"]


def test_a_file_that_is_rewritten_is_not_misread(path):
    with viz.serve(path) as server:
        overview_when(server.url)
        records = [record | {"name": b"q0"} for record in tfr.read(path)]
        tfr.write(path, records)
        (finding,) = ask(server.url, "record", id=3)["findings"]
        assert finding["code"] == "file-changed" and "Start again" in finding["message"]


@pytest.mark.parametrize(
    "selection",
    [{"where": "label = 1"}, {"start": 2, "limit": 3}, {"sample_size": 3, "seed": 5}],
)
def test_both_forms_select_what_copy_selects(path, tmp_path, selection):
    tfr.copy(path, tmp_path / "b.record", **selection)
    wanted = [record["name"] for record in tfr.read(tmp_path / "b.record", {"name": str})]
    with viz.serve(path, **selection) as server:
        assert titles(server.url) == wanted
    viz.view(path, tmp_path / "out", **selection)
    assert [file.stem.split("-")[1] for file in sorted((tmp_path / "out").iterdir())] == wanted


def test_a_condition_passes_over_other_payloads_and_explains_its_mistakes(path):
    tfr.write(path, [*tfr.read_records(path), b"\xff no Example", *tfr.read_records(path)])
    with viz.serve(path) as server:
        assert listing(server.url, where=["name = p5"])["ids"] == [5, 12]
        assert "'label'" in listing(server.url, where=["lable = 1"])["problem"]
        assert "not a number" in listing(server.url, where=["label = cat"])["problem"]
        assert "^" in listing(server.url, where=["label ="])["problem"]


def test_the_enlarged_image_has_every_pixel(tmp_path):
    pixels = noise(300, 2000, 3)
    tfr.write(tmp_path / "a.record", [{"x": encoded(pixels)}])
    with viz.serve(tmp_path / "a.record") as server:
        urls = [ask(server.url, "record", id=0, size=size)["image"] for size in ("full", "tile")]
    full, tile = (Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))) for url in urls)
    assert np.array_equal(full, pixels) and tile.width == 512


def test_what_cannot_be_served_is_explained(path, cli, tmp_path):
    def refusal(*arguments, status=2):
        result = cli("view", *arguments, status=status)
        assert result.stdout == ""
        return result.stderr

    (tmp_path / "a.txt").write_text("item { id: 1 name: 'cat' }\n")
    assert "not a TFRecord file" in refusal(tmp_path / "a.txt", "--serve", status=1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Give another --port" in refusal(path, "--serve", "--port", taken.getsockname()[1])
    assert "--port needs --serve" in refusal(path, "-o", tmp_path / "a.html", "--port", 1)
    with pytest.raises(ValueError, match="at most 65535"):
        viz.serve(path, port=70000)
    with pytest.raises(ValueError, match="no record has the key 'lable'"):
        viz.serve(path, where="lable = 1")
    with pytest.raises(ValueError, match="no record is selected"):
        viz.serve(path, start=10**6)
    tfr.write(path, [{"age": 3}])
    with pytest.raises(ValueError, match="Its keys are: age"):
        viz.serve(path)


@contextmanager
def serving_standard_input():
    command = [sys.executable, "-m", "tfrecord_lite", "view", "-", "--serve"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        try:
            yield process, process.stdout.readline().decode().strip()
        finally:
            process.kill()


@needs_signals
def test_the_command_serves_a_stream_that_has_not_ended_and_stops_at_ctrl_c(path):
    with serving_standard_input() as (process, url):
        assert ask(url, "overview")["records"] == 0
        process.stdin.write(path.read_bytes())
        overview = overview_when(url, lambda overview: overview["counted"] == 6)
        assert not overview["isComplete"] and ask(url, "record", id=5)["title"] == "p5"
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        assert process.stderr.read().decode().count("\n") == 1


def test_a_page_that_the_command_serves_names_flags(tmp_path):
    tfr.write(tmp_path / "a.record", [{"x": noise(28, 28).tobytes()}])
    with serving_standard_input() as (process, url):
        process.stdin.write((tmp_path / "a.record").read_bytes())
        overview_when(url, lambda overview: overview["records"])
        assert "--shape sets it" in ask(url, "record", id=0)["details"][0]


@in_browser
def test_the_page_says_that_counts_are_partial_until_they_are_not(path, show_served, expect):
    reading, writing = (
        open(end, mode, buffering=0)  # noqa: SIM115
        for end, mode in zip(os.pipe(), ("rb", "wb"), strict=True)
    )
    with reading, writing:
        writing.write(path.read_bytes())
        page = show_served(reading, label_map=None, is_complete=False)
        expect(page.locator("#partial")).to_contain_text("partial: 6 records so far")
        choice(page, "1").click()
        expect(page.locator("#filtered")).to_contain_text("so far: 3 of 6")
        writing.write(path.read_bytes())
        writing.close()
        expect(page.locator("#filtered")).to_contain_text("Matching: 6 of 12")
        expect(page.locator("#partial")).to_be_hidden()
    assert ids(page) == [1, 3, 5, 7, 9, 11] and counts(page, "classes") == {"0": "6", "1": "6"}


@in_browser
def test_the_page_filters_by_condition_and_marks_damage(path, show_served, expect):
    damage(path, 3)
    page = show_served(path)
    assert card(page, 3).locator(".badge").inner_text() == "unreadable-record"
    page.fill("#where", "lable = 1")
    page.press("#where", "Enter")
    expect(page.locator("#problem")).to_contain_text("'label'")
    page.fill("#where", "label = 1")
    page.press("#where", "Enter")
    assert ids(page) == [1, 5] and not page.is_visible("#problem")
    page.reload()
    assert ids(page) == [1, 5]


@in_browser
def test_findings_that_compare_records_reach_the_enlarged_view(show_served):
    page = show_served([sample_with(BOX), sample_with(BOX)])
    assert "the same image is in" in enlarge(page, 1).inner_text("#viewer-findings")


@in_browser
def test_a_million_records_scroll_row_by_row_to_their_end(tmp_path, show_served, expect):
    path = tmp_path / "a.record"
    tfr.write(path, [{"x": bytes(4)}] * 1000)
    path.write_bytes(path.read_bytes() * 1000)
    page = show_served(path, shape="2x2", is_complete=False)
    expect(page.locator("#totals")).to_have_text("1,000,000 records")
    page.keyboard.press("End")
    expect(card(page, 999_999)).to_be_in_viewport(ratio=0.99)
    height = page.evaluate("document.documentElement.scrollHeight")
    assert height < 5_000_000 and page.locator(".card").count() < 100

    page.evaluate(f"scrollTo(0, {height // 2})")
    expect(card(page, 999_999)).to_have_count(0)
    middle = card(page, ids(page)[30])
    assert abs(int(middle.get_attribute("data-id")) - 500_000) < 1000
    top = middle.bounding_box()["y"]
    page.evaluate("scrollBy(0, 100)")
    page.wait_for_timeout(500)  # The scroll bar is corrected after a pause.
    settle(page)
    assert middle.bounding_box()["y"] == pytest.approx(top - 100, abs=1)
    page.evaluate("scrollTo(0, 0)")
    expect(card(page, 0)).to_be_in_viewport(ratio=0.99)
