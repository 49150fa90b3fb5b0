"""Find mistakes in detection data that would harm training.

Checks the labels, boxes and images of every record, and exits with 1 if it finds an error.
"""

from __future__ import annotations

import argparse
import dataclasses
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tfrecord_lite.cli.arguments import (
    add_json,
    add_sources,
    non_negative_int,
    reading_options,
    sources,
)
from tfrecord_lite.cli.output import DATA_FAULT, OK, counted, print_json, printable

if TYPE_CHECKING:
    from tfrecord_lite.detection.findings import Finding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser, can_skip=False, nargs="*")
    parser.add_argument(
        "--label-map", metavar="FILE", help="the .pbtxt file to check the labels against"
    )
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="instead of SOURCE: a pipeline config and the files it names",
    )
    parser.add_argument(
        "--root",
        metavar="FOLDER",
        help="where the config's relative paths start (default: here, then the config's folder)",
    )
    parser.add_argument(
        "--decode", action="store_true", help="decode every image, not just its header"
    )
    parser.add_argument(
        "-n", type=non_negative_int, default=3, help="examples to print per code (default: 3)"
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from tfrecord_lite.detection.checking import CheckRun
    from tfrecord_lite.detection.pipeline import parse_pipeline

    if arguments.root and not arguments.config:
        raise ValueError("--root goes with --config")
    config = parse_pipeline(arguments.config, arguments.root) if arguments.config else None
    checked = CheckRun(decode=arguments.decode, progress=True, **reading_options(arguments))
    findings = checked.findings(sources(arguments) or None, arguments.label_map, config)
    if arguments.json:
        listed = [{**dataclasses.asdict(finding), "fix": finding.fix} for finding in findings]
        is_ok = all(finding["severity"] != "error" for finding in listed)
        totals = {"files": checked.files, "records": checked.records, "boxes": checked.boxes}
        print_json({"ok": is_ok, **totals, "findings": listed})
        return OK if is_ok else DATA_FAULT

    counts = _print_groups(findings, arguments.n)
    found = ", ".join(counted(counts[name], name) for name in ("error", "warning", "note"))
    boxes = "1 box" if checked.boxes == 1 else f"{checked.boxes:,} boxes"
    total = f"{counted(checked.records, 'record')} with {boxes} in {counted(checked.files, 'file')}"
    print(f"{'FAILED' if counts['error'] else 'OK'}: {found}. Checked {total}.")
    if checked.boxes and not checked.has_label_map:
        print("Labels were not checked against a label map: no --label-map was given.")
    return DATA_FAULT if counts["error"] else OK


def _print_groups(findings: Iterable[Finding], examples: int) -> Counter[str]:
    """Print the findings by severity and code, and return the number of each severity."""
    from tfrecord_lite.detection.findings import CODES, SEVERITIES

    sizes: Counter[tuple[str, str]] = Counter()
    shown: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        group = finding.severity, finding.code
        sizes[group] += 1
        if sizes[group] <= examples:
            shown.setdefault(group, []).append(finding)
    counts: Counter[str] = Counter()
    for group in ((severity, code) for severity in SEVERITIES for code in CODES):
        if size := sizes[group]:
            severity, code = group
            counts[severity] += size
            print(f"{severity} {code} ({size:,})")
            for finding in shown.get(group, ()):
                print(f"  {printable(str(finding))}")
            if size > examples > 0:
                print(f"  ... and {size - examples:,} more")
            print(f"  Fix: {CODES[code].fix}\n")
    return counts
