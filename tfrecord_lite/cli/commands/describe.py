"""Show each key, what it holds, and a schema to paste."""

from __future__ import annotations

import argparse
import re
from typing import Any

from tfrecord_lite.cli.arguments import add_json, add_sources, reading_options, sources
from tfrecord_lite.cli.output import OK, counted, print_json, print_table, printable
from tfrecord_lite.datasets.describe import MAX_KEYS, Description, describe
from tfrecord_lite.datasets.profiles import Profile, span
from tfrecord_lite.features.specs import source_of
from tfrecord_lite.features.values import BYTES, KIND_NAMES

# A quoted string, which stays as it is, or the name of one of our specs.
_SPEC_NAME = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\b([A-Z]\w+\()""")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    parser.add_argument("--all", action="store_true", help="read everything, however large")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    found = describe(sources(arguments), sample=not arguments.all, **reading_options(arguments))
    if arguments.json:
        print_json(_as_json(found))
        return OK

    _print_overview(found)
    if found.profiles:
        print()
        heading = ("key", "kind", "in records", "length", "values")
        print_table([heading, *(_row(profile, found.examples) for profile in found.profiles)])
        print(f"\n{_schema_source(found)}")
    return OK


def _print_overview(found: Description) -> None:
    records, files = counted(found.records, "record"), counted(found.files, "file")
    sizes = f", of {span(*found.sizes)} bytes each" if found.sizes else ""
    if found.is_sample:
        print(f"A sample of {records}, from the start of {found.files_read:,} of {files}{sizes}.")
        print("The rest may differ: --all reads everything.")
    else:
        print(f"{records} in {files}{sizes}.")
    if found.first_other and not found.examples:
        print("The payloads are not Examples. read_records gives their bytes.")
    elif error := found.first_other:
        others, first = found.records - found.examples, f"{error.path}, record {error.index}"
        print(
            f"{others:,} are not Examples, and are left out below; the first: {printable(first)}."
        )
    if found.has_more_keys:
        print(f"Only the first {MAX_KEYS:,} keys are shown.")


def _row(profile: Profile, records: int) -> tuple[str, ...]:
    length = span(*profile.lengths) if profile.lengths else ""
    if profile.is_list:
        steps = f"{span(*profile.steps or (0, 0))} step{'s' * (profile.steps != [1, 1])}"
        length = steps + f" of {length}" * bool(length)
    presence = "all" if profile.present == records else f"{profile.present:,} of {records:,}"
    return (
        profile.key,
        " and ".join(_kinds(profile)) or "no kind",
        presence,
        length,
        _values(profile),
    )


def _kinds(profile: Profile) -> list[str]:
    return [KIND_NAMES[kind] for kind in sorted(profile.kinds)]


def _values(profile: Profile) -> str:
    if len(profile.filled_kinds) > 1:
        return "no spec reads two kinds: read this key without a schema"
    ends = [f"{end:.6g}" if isinstance(end, float) else str(end) for end in profile.range]
    parts = [
        profile.holdings.summary()[0]
        if BYTES in profile.kinds
        else " to ".join(dict.fromkeys(ends)),
        f"{profile.not_finite:,} NaN or infinite" if profile.not_finite else "",
        f"{profile.without_kind:,} without a kind"
        if profile.without_kind and profile.kinds
        else "",
    ]
    return "; ".join(filter(None, parts))


def _schema_source(found: Description) -> str:
    lines = ["import tfrecord_lite as tfr", "", "schema = {"]
    for name, spec in found.schema().items():
        source = _SPEC_NAME.sub(lambda m: f"tfr.{m[0]}" if m[1] else m[0], source_of(spec))
        lines.append(f"    {name!r}: {source},")
    return "\n".join([*lines, "}"])


def _as_json(found: Description) -> dict[str, Any]:
    keys = [
        {
            "key": profile.key,
            "feature_list": profile.is_list,
            "kinds": _kinds(profile),
            "present": profile.present,
            "steps": profile.steps or None,
            "lengths": profile.lengths or None,
            "range": profile.range or None,
            "values": _values(profile),
        }
        for profile in found.profiles
    ]
    return {
        "files": found.files,
        "records": found.records,
        "examples": found.examples,
        "sampled": found.is_sample,
        "payload_sizes": found.sizes or None,
        "keys": keys,
        "schema": _schema_source(found) if keys else None,
    }
