"""Installed size and import time, each measured in the package's own environment."""

from __future__ import annotations

import statistics
import subprocess
from collections.abc import Iterator

from races import HERE, python_of

_SIZE = """
import importlib.metadata, re, sys
todo, seen, size = sys.argv[1:], set(), 0
while todo:
    try:
        package = importlib.metadata.distribution(todo.pop())
    except importlib.metadata.PackageNotFoundError:
        continue
    if package.name not in seen:
        seen.add(package.name)
        size += sum(f.locate().stat().st_size for f in package.files if f.locate().is_file())
        todo += [re.match(r"[\\w.-]+", r)[0] for r in package.requires or () if "extra ==" not in r]
print(size)
"""
_IMPORT = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
# The least that loads protobuf's runtime, as any compiled message does.
_DEPENDENCIES = "import numpy, crc32c, google.protobuf.empty_pb2"
_IMPORTS = ("import tfrecord_lite", _DEPENDENCIES)
_ROUNDS = 41


def _number(environment: str, code: str, *arguments: str) -> float:
    command = [python_of(environment), "-c", code, *arguments]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


def rows() -> Iterator[list[str]]:
    times = [
        [_number("tfrecord_lite", _IMPORT.format(code)) for code in _IMPORTS]
        for _ in range(_ROUNDS)
    ]
    ours, floor = map(statistics.median, zip(*times, strict=True))
    # An editable install does not list the package's own files.
    own = sum(f.stat().st_size for f in (HERE.parent / "tfrecord_lite").rglob("*") if f.is_file())
    size = _number("tfrecord_lite", _SIZE, "tfrecord-lite") + own
    yield ["NumPy, protobuf and crc32c alone", "", f"{floor:.3f} s"]
    yield ["tfrecord_lite", f"{size / 1e6:,.0f} MB", f"{ours:.3f} s ({ours / floor:.2f} of those)"]

    code = _IMPORT.format("import tensorflow")
    seconds = statistics.median(_number("tensorflow", code) for _ in range(3))
    large = _number("tensorflow", _SIZE, "tensorflow-cpu")
    yield [
        "tensorflow-cpu",
        f"{large / 1e6:,.0f} MB ({large / size:.1f} of ours)",
        f"{seconds:.1f} s",
    ]
