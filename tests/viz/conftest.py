"""Headless Chromium. A test that uses it also fails on a script error or an outside request."""

import os
import shutil
from contextlib import ExitStack

import pytest

import tfrecord_lite as tfr
from tests.viz.helpers import LABELS
from tests.viz.pages import settle
from tfrecord_lite import detection, viz

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="module")
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=FLAGS, chromium_sandbox=not is_root
        )


@pytest.fixture
def open_gallery(browser, tmp_path):
    """Opens the gallery of some samples, some dicts or a source, and returns the page."""
    context = browser.new_context(viewport={"width": 1200, "height": 800}, has_touch=True)
    page, urls, errors, requests = context.new_page(), ["data:"], [], []
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_gallery(records, *, is_served, label_map=LABELS, is_complete=True, **options):
        source = records
        if isinstance(records, list):
            source = tmp_path / "a.record"
            (tfr.write if isinstance(records[0], dict) else detection.write)(source, records)
        if is_served:
            urls.append(stack.enter_context(viz.serve(source, label_map=label_map, **options)).url)
        else:
            viz.view(source, tmp_path / "gallery.html", label_map=label_map, **options)
            urls.append((tmp_path / "gallery.html").as_uri())
        page.goto(urls[-1])
        page.wait_for_selector(".card canvas")
        if is_complete:
            page.wait_for_selector("#partial", state="hidden")
        return settle(page)

    with ExitStack() as stack:
        yield open_gallery
        context.close()
    assert errors == []
    assert [url for url in requests if not url.startswith(tuple(urls))] == []


@pytest.fixture(params=["file", "served"])
def show(open_gallery, request):
    """`open_gallery` for both forms."""
    return lambda records, **options: open_gallery(
        records, is_served=request.param == "served", **options
    )


@pytest.fixture
def show_file(open_gallery):
    return lambda records, **options: open_gallery(records, is_served=False, **options)


@pytest.fixture
def show_served(open_gallery):
    return lambda records, **options: open_gallery(records, is_served=True, **options)
