"""Race the library against its peers, and print the results as Markdown: `make benchmark`."""

from __future__ import annotations

import argparse
import os
import platform
import shutil
import statistics
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import chart
import evaluation
import footprint
import gallery
import images
import mapping
import mixing
import rates
import relative
from races import HERE, Contender, Result, race
from workloads import MAIN, OTHERS, SHORT_DIVISOR, WORKLOADS, prepare, repeated

DATA = HERE / "data"
# We sync to disk and the peer does not, so writes go to memory where there is such a folder.
RAM = "/dev/shm" if os.path.isdir("/dev/shm") else None
# Our job, the peer, and the peer's job.
RACES = {
    "read_batches": ("tensorflow", "read_batches"),
    "read": ("tfrecord", "read"),
    "write": ("tensorflow", "write"),
    "write_batch": ("tensorflow", "write"),
    "read_records": ("tensorflow", "read_records"),
    "verify": ("tensorflow", "read_records"),
}
TABLES = {
    "images": ("Images per second, resized to 224 x 224", images.HEADING, images.rows),
    "crops": (images.CROPS_TITLE, images.CROPS_HEADING, images.crop_rows),
    "mapping": (mapping.TITLE, mapping.HEADING, mapping.rows),
    "mixing": (mixing.TITLE, mixing.HEADING, mixing.rows),
    "relative": ("Times as fast as another of our jobs", relative.HEADING, relative.rows),
    "evaluation": ("Scoring detections", ["job", "result"], evaluation.rows),
    "gallery": ("The gallery", ["job", "result"], gallery.rows),
    "rates": ("Jobs without a peer", ["job", "result"], rates.rows),
}


def print_table(title: str, heading: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n## {title}\n\n| {' | '.join(heading)} |\n|{'---|' * len(heading)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def results_of(
    job: str, peer: str, peer_job: str, names: list[str], rounds: int, checkout: Path | None = None
) -> Any:
    with (
        Contender("tfrecord_lite") as ours,
        Contender(peer, checkout) as other,
        tempfile.TemporaryDirectory(dir=RAM) as folder,
    ):
        for name in names:
            task = prepare(name, DATA)
            task["output"] = f"{folder}/{'compressed.gz' if task['compressed'] else 'written'}"
            is_short = job in ("read", "write", "write_batch")
            task["path"] = task["short_path" if is_short else "path"]
            records = WORKLOADS[name].records // (SHORT_DIVISOR if is_short else 1)
            yield name, records, race(ours, job, other, peer_job, task, rounds)


def run_race(job: str, peer: str, peer_job: str, names: list[str], rounds: int) -> dict[str, float]:
    ratios = {}

    def rows() -> Iterable[list[str]]:
        for name, records, result in results_of(job, peer, peer_job, names, rounds):
            ratios[name] = result.ratio
            speeds = [f"{records / seconds / 1000:,.1f}" for seconds in result]
            yield [name, *speeds, f"{result.ratio:.2f}"]
        if MAIN.keys() <= ratios.keys():
            mean = statistics.geometric_mean(ratios[name] for name in MAIN)
            yield ["geometric mean of the main six", "", "", f"{mean:.2f}"]

    title = f"{job} against {peer} ({peer_job}), in thousands of records per second"
    print_table(title, ["workload", "ours", "peer", "ratio"], rows())
    return ratios


def baseline_rows(checkout: Path, names: list[str], rounds: int) -> Iterable[list[str]]:
    for job in RACES:
        results = results_of(job, "tfrecord_lite", job, names, rounds, checkout)
        ratios = [result.ratio for _, _, result in results]
        yield [job, *(f"{ratio:.2f}" for ratio in (*ratios, statistics.geometric_mean(ratios)))]


def shuffling_rows(names: list[str], rounds: int) -> Iterable[list[str]]:
    jobs = ("read_batches", "shuffled_dataset", "shuffled_stream")
    with Contender("tfrecord_lite") as ours:
        for name in names:
            task = prepare(name, DATA)
            if not task["compressed"]:
                times = [
                    [ours.ask(task | {"job": job})["seconds"] for job in jobs]
                    for _ in range(rounds)
                ]
                in_order, *shuffled = map(statistics.median, zip(*times, strict=True))
                yield [name, *(f"{Result(seconds, in_order).ratio:.2f}" for seconds in shuffled)]


def core_rows(names: list[str], rounds: int) -> Iterable[list[str]]:
    free_threaded = HERE.parent / ".venvs" / "free-threaded" / "bin" / "python"
    sides = [
        Contender("tfrecord_lite", cores=1),
        Contender("tfrecord_lite", cores=2),
        Contender("tfrecord_lite", cores=2, python=free_threaded),
        Contender("tensorflow", cores=1),
        Contender("tensorflow", cores=2),
    ]
    with ExitStack() as stack:
        for side in sides:
            stack.enter_context(side)
        for name in names:
            task = prepare(name, DATA) | {"job": "read_batches"}
            tasks = {side: side.at_its_best(task) for side in sides}
            times = [[side.ask(tasks[side])["seconds"] for side in sides] for _ in range(rounds)]
            medians = map(statistics.median, zip(*times, strict=True))
            yield [name, *(f"{WORKLOADS[name].records / each / 1000:,.1f}" for each in medians)]


def scaling_rows(names: list[str]) -> Iterable[list[str]]:
    for name in names:
        task = prepare(name, DATA) | {"job": "read_batches"}
        with tempfile.TemporaryDirectory(dir=DATA) as folder:
            repeated(Path(task["path"]), 10, longer := Path(folder, "longer"))
            row = [name]
            for contender in ("tfrecord_lite", "tensorflow"):
                for path in (task["path"], str(longer)):
                    with Contender(contender) as fresh:
                        answers = [fresh.ask(task | {"path": path}) for _ in range(2)]
                    row.append(
                        f"{answers[1]['seconds']:.2f} s, {answers[1]['peak_bytes'] / 1e6:,.0f} MB"
                    )
        yield row


def main() -> None:
    parts = [*RACES, "protobuf", "shuffling", "cores", "scaling", *TABLES, "footprint"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="draw the ratios in this SVG file")
    parser.add_argument("--baseline", type=Path, help="only race against this other checkout")
    arguments = parser.parse_args()
    if "gallery" in arguments.parts and not arguments.baseline and not shutil.which("chromium"):
        parser.error("the gallery part needs `chromium` on the PATH: install it, or use --parts")
    DATA.mkdir(exist_ok=True)
    chosen, rounds = arguments.workloads, arguments.rounds
    main_ones = [name for name in chosen if name not in OTHERS]

    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    if arguments.baseline:
        rows = baseline_rows(arguments.baseline.resolve(), main_ones, rounds)
        print_table("Times as fast as the baseline", ["job", *main_ones, "geometric mean"], rows)
        return
    names = {"read_batches": chosen, "write": [n for n in chosen if n in (*MAIN, "small")]}
    ratios = {
        job: run_race(job, *RACES[job], names.get(job, main_ones), rounds)
        for job in RACES
        if job in arguments.parts
    }
    if arguments.chart:
        arguments.chart.write_text(chart.svg(ratios), encoding="utf-8")
    if "protobuf" in arguments.parts:
        run_race("read_batches", "tfrecord_lite", "plain_protobuf", chosen, min(rounds, 3))
    if "shuffling" in arguments.parts:
        heading = ["workload", "Dataset.shuffle, indexing included", "Shuffle"]
        print_table(
            "Shuffled batches against batches in file order",
            heading,
            shuffling_rows(main_ones, rounds),
        )
    if "cores" in arguments.parts:
        heading = ["workload", "ours, 1", "ours, 2", "ours without the GIL, 2", "tf.data, 1", "2"]
        title = "read_batches by number of cores, in thousands of records per second"
        print_table(title, heading, core_rows(main_ones, rounds))
    if "scaling" in arguments.parts:
        heading = ["workload", "ours", "ours, ten times", "TensorFlow", "TensorFlow, ten times"]
        print_table("Time and peak memory of read_batches", heading, scaling_rows(main_ones))
    for part, (title, heading, rows_of) in TABLES.items():
        if part in arguments.parts:
            print_table(title, heading, rows_of(DATA, rounds))
    if "footprint" in arguments.parts:
        print_table("Footprint", ["", "installed size", "import time"], footprint.rows())


if __name__ == "__main__":
    main()
