"""The gallery in headless Chromium: its first screen, its filters and its server's memory.

A first screen counts from opening the file, or from starting `view --serve`, until every visible
tile is drawn. The memory is read from /proc, so this needs Linux.
"""

from __future__ import annotations

import io
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright
from playwright.sync_api import TimeoutError as BrowserTimeout

import tfrecord_lite as tfr
from tfrecord_lite import viz

SMALL, LARGE, HUGE = 2_000, 100_000, 1_000_000
# The larger datasets have smaller images, to fit on a disk.
IMAGE_SIZE, REDUCED_IMAGE_SIZE = (640, 480), (96, 72)
CLASSES, BOXES, DISTINCT_IMAGES = 80, 4, 50
# After this, filters and memory are measured with the counts so far.
MAX_COUNTING_SECONDS = 30
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
WHEN_DRAWN = """async () => {
  const frame = () => new Promise(requestAnimationFrame);
  const isDrawn = () =>
    document.querySelector("#grid")?.ariaBusy === "false" &&
    document.querySelector(".card") &&
    !document.querySelector(".card.loading") &&
    [...document.images].every((image) => image.complete);
  while (!isDrawn()) await frame();
  await frame();
}"""


def rows(data: Path, rounds: int) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory(dir=data) as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=FLAGS, chromium_sandbox=os.geteuid() != 0
        )
        path, html = Path(folder, "records"), Path(folder, "gallery.html")
        write_records(path, SMALL, IMAGE_SIZE)
        viz.view(path, html)
        name = f"a gallery file of {SMALL:,} records"
        times = []
        for _ in range(rounds):
            with new_page(browser) as page:
                times.append(first_screen(page, time.perf_counter(), html.as_uri()))
        yield [f"{name}: first screen", f"{statistics.median(times):.2f} s"]
        with new_page(browser) as page:
            page.goto(html.as_uri())
            yield from filtering(page, name, rounds)
        yield from served(browser, path, SMALL, rounds)
        for records in (LARGE, HUGE):
            write_records(path, records, REDUCED_IMAGE_SIZE)
            yield from served(browser, path, records, rounds)


def served(browser: Browser, path: Path, records: int, rounds: int) -> Iterator[list[str]]:
    name, times = f"{records:,} records served", []
    for _ in range(rounds):
        with new_page(browser) as page:
            start = time.perf_counter()
            with server(path) as (url, _):
                times.append(first_screen(page, start, url))
    yield [f"{name}: first screen", f"{statistics.median(times):.2f} s"]
    with server(path) as (url, process), new_page(browser) as page:
        start = time.perf_counter()
        first_screen(page, start, url)
        with suppress(BrowserTimeout):
            page.wait_for_selector("#partial", state="hidden", timeout=1000 * MAX_COUNTING_SECONDS)
        seconds, counted = time.perf_counter() - start, page.evaluate("overview.counted")
        yield [f"{name}: counting", f"{counted:,} records in {seconds:,.0f} s"]
        yield from filtering(page, name, rounds)
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
        yield [f"{name}: the server's peak memory", f"{int(peak[1]) / 1024:.0f} MiB"]


def first_screen(page: Page, start: float, url: str) -> float:
    page.goto(url, timeout=0)
    page.evaluate(WHEN_DRAWN)
    return time.perf_counter() - start


def filtering(page: Page, name: str, rounds: int) -> Iterator[list[str]]:
    """Each round takes another class, so that the server has no answer in its cache."""
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable")

    def page_cpu() -> float:
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")

    def measure(action: Callable[[], None]) -> tuple[float, float]:
        cpu, start = page_cpu(), time.perf_counter()
        action()
        page.evaluate(WHEN_DRAWN)
        return time.perf_counter() - start, page_cpu() - cpu

    def click(selector: str) -> Callable[[], None]:
        return lambda: page.evaluate("(each) => document.querySelector(each).click()", selector)

    page.evaluate(WHEN_DRAWN)
    results: dict[str, list[tuple[float, float]]] = {"filtering by class": [], "clearing it": []}
    for number in range(rounds):
        results["filtering by class"].append(measure(click(f"#classes > :nth-child({number + 1})")))
        results["clearing it"].append(measure(click("#clear")))
    for job, measured in results.items():
        seconds, cpu = map(statistics.median, zip(*measured, strict=True))
        yield [f"{name}: {job}", f"{seconds:.2f} s, with {cpu:.2f} s of the page's CPU"]


@contextmanager
def new_page(browser: Browser) -> Iterator[Page]:
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        yield context.new_page()


@contextmanager
def server(path: Path) -> Iterator[tuple[str, int]]:
    """The URL and the process id of a new `view --serve`."""
    command = [sys.executable, "-m", "tfrecord_lite", "view", str(path), "--serve"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process.stdout.readline().decode().strip(), process.pid
        finally:
            process.terminate()


def write_records(path: Path, count: int, size: tuple[int, int]) -> None:
    random = np.random.default_rng(0)
    images = []
    for _ in range(DISTINCT_IMAGES):
        pixels = random.integers(256, size=(size[1] // 24, size[0] // 24, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize(size).save(encoded := io.BytesIO(), "jpeg")
        images.append(encoded.getvalue())

    def record(number: int) -> dict[str, object]:
        x, y = random.uniform(0, 0.6, (2, BOXES)).astype(np.float32)
        labels = random.integers(1, CLASSES + 1, BOXES)
        return {
            # Bytes after a JPEG's end are ignored, and keep it from being a duplicate.
            "image/encoded": images[number % len(images)] + b"%d" % number,
            "image/filename": f"{number:07}.jpg",
            "image/width": size[0],
            "image/height": size[1],
            "image/object/bbox/xmin": x,
            "image/object/bbox/xmax": x + 0.3,
            "image/object/bbox/ymin": y,
            "image/object/bbox/ymax": y + 0.3,
            "image/object/class/label": labels,
            "image/object/class/text": [f"class {label}" for label in labels],
        }

    tfr.write(path, map(record, range(count)))
