"""Every public name is typed, documented and listed in the reference."""

import inspect
import pkgutil
import re
import subprocess
import sys
import typing
from importlib import import_module
from pathlib import Path

import pytest

import tfrecord_lite
from docs import make_api

pytestmark = pytest.mark.extras


@pytest.fixture(scope="module")
def public():
    return {
        f"{module}.{name}": value
        for module in make_api.MODULES
        for name, value in make_api.public_names(module)
        if not make_api.is_generated(value)
    }


def hints_of(value):
    if not inspect.isclass(value):
        return typing.get_type_hints(getattr(value, "fget", getattr(value, "func", value)))
    has_constructor = inspect.isfunction(value.__init__)
    return typing.get_type_hints(value) | (hints_of(value.__init__) if has_constructor else {})


def classes_in(hint):
    if inspect.isclass(origin := typing.get_origin(hint) or hint):
        yield origin
    for argument in typing.get_args(hint):
        yield from classes_in(argument)


def test_the_reference_is_up_to_date():
    paths = [make_api.DOCS / "api.md", *make_api.DOCS.glob("api/*")]
    found = {path: path.read_text(encoding="utf-8") for path in paths}
    assert found == make_api.pages(), "run `make docs`"


def test_the_reference_lists_every_exported_name(public):
    modules = pkgutil.walk_packages(tfrecord_lite.__path__, "tfrecord_lite.")
    modules = [import_module(each.name) for each in modules if "__main__" not in each.name]
    exported = [getattr(each, name) for each in modules for name in getattr(each, "__all__", ())]
    assert [value for value in exported if value not in public.values()] == []


def test_docstrings_name_every_argument(public):
    missing = []
    for name, value in public.items():
        docstring, signature = inspect.getdoc(value), make_api.signature_of(value)
        words = set(re.findall(r"\w+", docstring or ""))
        missing += [] if docstring else [name]
        is_error = inspect.isclass(value) and issubclass(value, Exception)
        if signature and not is_error:
            missing += [f"{name}({each})" for each in signature.parameters if each not in words]
    assert missing == []


def test_options_are_explicit_keywords(public):
    signatures = {name: make_api.signature_of(value) for name, value in public.items()}
    assert [name for name, signature in signatures.items() if "**" in str(signature)] == []


def test_type_hints_resolve_and_returned_types_are_exported(public):
    returned = {
        (name, cls)
        for name, value in public.items()
        for cls in classes_in(hints_of(value).get("return"))
        if cls.__module__.startswith("tfrecord_lite.") and not make_api.is_generated(cls)
    }
    assert ("tfrecord_lite.verify", tfrecord_lite.Report) in returned
    assert [(name, cls) for name, cls in returned if cls not in public.values()] == []


@pytest.mark.newest
def test_mypy_catches_mistaken_options(tmp_path):
    program = """\
import tfrecord_lite as tfr
from tfrecord_lite import detection

tfr.read("a", shuffle=tfr.Shuffle(0), on_corrupt="skip", compression="gzip")
tfr.read("a", shufle=tfr.Shuffle(0))  # error
tfr.read_batches("a", shuffle=True)  # error
tfr.count("a", on_corrupt="ignore")  # error
tfr.write("a", [], shard=4)  # error
tfr.write("a", [], compression="bzip2")  # error
tfr.fit_images([], (2, 2), how="stretch")
tfr.fit_images([], (2, 2), how="strech")  # error
detection.read("a", labelmap="b")  # error
example: tfr.Example = next(tfr.read("a", tfr.Example))
text: str = next(tfr.read("a", tfr.Example))  # error
"""
    (tmp_path / "program.py").write_text(program)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    found = {int(line) for line in re.findall(r"program\.py:(\d+): error", result.stdout)}
    expected = {n for n, line in enumerate(program.splitlines(), 1) if line.endswith("# error")}
    assert found == expected, result.stdout + result.stderr
