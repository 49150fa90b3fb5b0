"""The public interface as data: the signature of every callable, and the flags of every command."""

import argparse
import importlib
import inspect
import json
from pathlib import Path

from tfrecord_lite.cli.main import _parser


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


def signatures(places, parameters_of=lambda place: parameters(find(place))):
    """The parameters of each name, and of the public members of each of our classes."""
    found = {}
    for place in places:
        value = find(place)
        is_ours = inspect.isclass(value) and value.__module__.startswith("tfrecord_lite.")
        is_ours = is_ours and "_pb2" not in value.__module__
        found[place] = parameters_of(place) if is_ours or inspect.isfunction(value) else None
        for owner in value.__mro__ if is_ours else ():
            names = vars(owner) if owner.__module__.startswith("tfrecord_lite") else ()
            for name in (f"{place}.{name}" for name in names if name[0] != "_"):
                found[name] = parameters_of(name) if inspect.isroutine(find(name)) else None
    return found


def exported(modules):
    return [
        f"{module}:{name}"
        for module in modules
        for name in importlib.import_module(f"tfrecord_lite{module}").__all__
    ]


def save(name, content):
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
    Path(f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
