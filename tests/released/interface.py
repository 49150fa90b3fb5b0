"""The public interface as data: the signature of every callable, and the flags of every command."""

import argparse
import importlib
import inspect

from tfrecord_lite.cli.main import _parser

MODULES = ["", ".errors", ".detection", ".detection.annotations", ".viz"] + [
    f".interop.{name}" for name in ("arrow", "dask", "jsonl", "parquet", "tfds", "torch")
]
# Types that public functions return, by the place where their pickles look for them.
RETURNED = [
    ".datasets.verifying:Report",
    ".datasets.writing.splits:Written",
    ".detection.annotations.problems:Problem",
    ".detection.pipelines:Pipeline",
    ".detection.pipeline_inputs:PipelineInput",
]


def find(place):
    module, _, names = place.partition(":")
    found = importlib.import_module(f"tfrecord_lite{module}")
    for name in names.split("."):
        found = getattr(found, name)
    return found


def parameters(function):
    """Each parameter's name, kind and default. None where there is no signature to read."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return None
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in signature.parameters.values()
    ]


def commands(parser=None, name=""):
    """For each command, its arguments by spelling, with the values that each takes."""
    found = {name: {}}
    positions = 0
    for action in (parser or _parser())._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command, subparser in action.choices.items():
                found |= commands(subparser, f"{name} {command}".strip())
            continue
        positions += not action.option_strings
        for spelling in action.option_strings or [f"argument {positions}"]:
            found[name][spelling] = {
                "nargs": action.nargs,
                "required": action.required,
                "choices": sorted(action.choices or ()),
            }
    return found
