"""Find mistakes in detection data that would harm training.

Checks the labels, boxes and images of every record, and exits with 1 if it finds an error. Where
`fix` can correct a mistake, its command is printed.
"""

from __future__ import annotations

import argparse
import dataclasses
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from tfrecord_lite._wording import and_more, counted, printable
from tfrecord_lite.cli.arguments import (
    add_json,
    add_sources,
    non_negative_int,
    reading_options,
    sources,
)
from tfrecord_lite.cli.output import DATA_FAULT, OK, print_json
from tfrecord_lite.datasets.read_options import ReadOptions

if TYPE_CHECKING:
    from tfrecord_lite.detection.checks.check import CheckRun
    from tfrecord_lite.detection.checks.findings import Finding

# A command can name every file, so repeating a long one with each finding would be quadratic.
_MAX_REPEATED_COMMAND = 1000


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
    from tfrecord_lite.detection.checks.check import CheckRun
    from tfrecord_lite.detection.pipeline import parse_pipeline

    if arguments.root and not arguments.config:
        raise ValueError("--root goes with --config")
    config = parse_pipeline(arguments.config, arguments.root) if arguments.config else None
    options = ReadOptions(**reading_options(arguments))
    checked = CheckRun(options, decode=arguments.decode, progress=True)
    findings = checked.findings(sources(arguments) or None, arguments.label_map, config)
    report = _print_as_json if arguments.json else partial(_print_report, shown=arguments.n)
    return OK if report(checked, findings) else DATA_FAULT


def _print_as_json(checked: CheckRun, findings: Iterable[Finding]) -> bool:
    """Print every finding, and return whether none is an error."""
    from tfrecord_lite.detection.suggested_fixes import merge_options

    findings = list(findings)
    options_by_code: dict[str, dict[str, Any]] = {}
    for finding in findings:
        merge_options(options_by_code.setdefault(finding.code, {}), finding.fix_options)
    commands = checked.fix_commands(options_by_code)
    repeated: dict[str, str | None] = {}
    listed = []
    for finding in findings:
        kind = f"{finding.code} {finding.fix_options}"
        if kind in repeated:
            command = repeated[kind]
        else:
            command = commands.for_finding(finding.code, finding.fix_options)
            repeated[kind] = command if len(command or "") <= _MAX_REPEATED_COMMAND else None
        listed.append({**dataclasses.asdict(finding), "fix": finding.fix, "command": command})
    is_ok = all(finding.severity != "error" for finding in findings)
    totals = {"files": len(checked.files), "records": checked.records, "boxes": checked.boxes}
    print_json({"ok": is_ok, **totals, "findings": listed})
    return is_ok


def _print_report(checked: CheckRun, findings: Iterable[Finding], shown: int) -> bool:
    """Print the findings by severity and code, and return whether none is an error."""
    from tfrecord_lite.detection.checks.findings import CODES, SEVERITIES
    from tfrecord_lite.detection.suggested_fixes import merge_options

    sizes: Counter[tuple[str, str]] = Counter()
    fixable: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], list[Finding]] = {}
    options_by_code: dict[str, dict[str, Any]] = {}
    for finding in findings:
        group = finding.severity, finding.code
        sizes[group] += 1
        fixable[group] += bool(finding.fix_options)
        merge_options(options_by_code.setdefault(finding.code, {}), finding.fix_options)
        if sizes[group] <= shown:
            examples.setdefault(group, []).append(finding)

    commands = checked.fix_commands(options_by_code)
    counts: Counter[str] = Counter()
    for group in ((severity, code) for severity in SEVERITIES for code in CODES):
        if size := sizes[group]:
            severity, code = group
            counts[severity] += size
            print(f"{severity} {code} ({size:,})")
            for finding in examples.get(group, ()):
                print(f"  {printable(str(finding))}")
            if size > shown > 0:
                print(f"  ...{and_more(size - shown)}")
            print(f"  Fix: {CODES[code].fix}")
            if fixable[group] and (command := commands.for_finding(code, options_by_code[code])):
                which = "this" if fixable[group] == size else f"{fixable[group]:,} of these"
                print(f"  To correct {which}, run:\n    {command}")
            print()
    if command := commands.for_all():
        but = ", except --auto-orient" if "image-exif-rotated" in options_by_code else ""
        print(f"To apply the corrections together{but}, run:\n    {command}\n")

    found = ", ".join(counted(counts[name], name) for name in SEVERITIES)
    records, files = counted(checked.records, "record"), counted(len(checked.files), "file")
    boxes = counted(checked.boxes, "box")
    verdict = "FAILED" if counts["error"] else "OK"
    print(f"{verdict}: {found}. Checked {records} with {boxes} in {files}.")
    if checked.boxes and not checked.label_maps:
        print("Labels were not checked against a label map: no --label-map was given.")
    return not counts["error"]
