"""Reading records as a protobuf message type that the user names."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import Message

from tfrecord_lite._wording import listed, shell_command
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.features.field_tree import unknown_fields
from tfrecord_lite.features.reference_decoder import parse_as
from tfrecord_lite.storage.paths import read_bytes
from tfrecord_lite.storage.urls import StorageOptions

Proto: TypeAlias = str | type[Message]

MAX_DESCRIPTOR_BYTES = 64 << 20
_DESCRIPTOR_SUFFIXES = (".desc", ".dsc", ".pb", ".binpb", ".protoset")
_COMPILE = "protoc --include_imports --descriptor_set_out=types.desc"
_MAX_LISTED_NAMES = 10


class MessageType:
    """Parses payloads as one type.

    Args:
        proto: A message class, "MODULE:CLASS", or "FILE.desc:NAME" for a descriptor set.
        storage_options: For a descriptor set at a URL.
    """

    def __init__(self, proto: Proto, storage_options: StorageOptions = None) -> None:
        found = _load(proto, storage_options) if isinstance(proto, str) else proto
        if not _is_message_class(found):
            error = ValueError if isinstance(proto, str) else TypeError
            raise error(f"{argument('proto')} must name a protobuf message class, not {proto!r}")
        self._class: type[Message] = found
        self.name: str = found.DESCRIPTOR.full_name

    def parse(self, payload: bytes, path: str, index: int) -> Message:
        try:
            return parse_as(self._class, payload)
        except DecodeError:
            problem = (
                f"the payload does not parse as {self.name}. Is that its type? "
                "`tfrecord-lite head` shows the fields of any message by number."
            )
            raise DecodeError(problem, path=path, index=index) from None

    def as_json(self, payload: bytes, path: str, index: int, *, partly: bool = False) -> Any:
        """The payload in protobuf's JSON form. Only with `partly` may the type lack any field."""
        message = self.parse(payload, path, index)
        if not partly and (names := {str(field.name) for field in unknown_fields(message)}):
            problem = (
                f"the record has fields that {self.name} lacks, which would be lost: "
                f"{_listed(sorted(names))}. Give the type, and the version of it, that wrote the "
                "data. `tfrecord-lite head` shows these fields, and with --json exports them."
            )
            raise DecodeError(problem, path=path, index=index)
        pool: Any = message.DESCRIPTOR.file.pool
        try:
            return json_format.MessageToDict(
                message, preserving_proto_field_name=True, descriptor_pool=pool
            )
        # Protobuf raises many types here, for example for an `Any` whose type it does not know.
        except Exception as error:
            problem = f"protobuf cannot write this {message.DESCRIPTOR.name} as JSON: {error}"
            raise DecodeError(problem, path=path, index=index) from None


def _is_message_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Message) and value is not Message


def _load(proto: str, storage_options: StorageOptions) -> Any:
    place, _, name = (part.strip() for part in proto.rpartition(":"))
    if file := next((part for part in (place, name) if part.endswith(".proto")), None):
        command = shell_command([*_COMPILE.split(), file])
        raise ValueError(
            f"{file} must be compiled first. Run `{command}`, and then give "
            f"{argument('proto', 'types.desc:NAME')}, with the name of the message as NAME."
        )
    if not place or not name:
        raise ValueError(
            f"{argument('proto')} takes MODULE:CLASS, as in event_pb2:Event, or FILE.desc:NAME, "
            f"as in types.desc:tensorflow.Event, not {proto!r}"
        )
    if place.endswith(".py"):
        folder, file = os.path.split(place)
        return _from_module(file.removesuffix(".py"), name, folder)
    is_module = all(part.isidentifier() for part in place.split("."))
    if is_module and not place.endswith(_DESCRIPTOR_SUFFIXES) and not os.path.isfile(place):
        return _from_module(place, name, "")
    return _from_descriptor_set(place, name, storage_options)


def _from_module(module_name: str, name: str, folder: str) -> Any:
    """An installed command does not search the current folder, where `protoc` writes modules."""
    added = os.path.abspath(folder)
    sys.path.insert(0, added)
    try:
        module = importlib.import_module(module_name)
    # Code that was generated for another version of protobuf raises errors of several types.
    except Exception as error:
        raise ImportError(
            f"cannot import {module_name}: {error}. A descriptor set needs no import: "
            f"`{_COMPILE} FILE.proto` makes one, for {argument('proto', f'types.desc:{name}')}."
        ) from error
    finally:
        sys.path.remove(added)
    found: Any = module
    try:
        for part in name.split("."):
            found = getattr(found, part)
    except AttributeError:
        classes = (key for key, value in vars(module).items() if _is_message_class(value))
        raise ValueError(f"{module_name} has no {name!r}. It has: {_listed(classes)}") from None
    return found


def _from_descriptor_set(path: str, name: str, storage_options: StorageOptions) -> Any:
    data = read_bytes(path, limit=MAX_DESCRIPTOR_BYTES, storage_options=storage_options)
    files = {}
    with suppress(DecodeError):
        files = {file.name: file for file in parse_as(descriptor_pb2.FileDescriptorSet, data).file}
    if not files or not all(file and isinstance(file, str) for file in files):
        raise ValueError(f"{path} is not a descriptor set. `{_COMPILE} FILE.proto` makes one.")
    if missing := {each for file in files.values() for each in file.dependency} - files.keys():
        raise ValueError(
            f"{path} lacks files that it imports: {_listed(sorted(missing))}. "
            "Make it again with protoc's --include_imports."
        )

    # A pool of its own, so that the names cannot clash with those of imported modules.
    pool: Any = descriptor_pool.DescriptorPool()
    imports = {file.name: file.dependency for file in files.values()}
    try:
        for file_name in TopologicalSorter(imports).static_order():
            pool.Add(files[file_name])
        message_factory.GetMessageClassesForFiles(list(files), pool)
    except (TypeError, KeyError, CycleError) as error:
        raise ValueError(f"{path} is not a valid descriptor set: {error}") from None

    # The files that were compiled come last, after those that they import.
    names = [
        n for file in reversed(files.values()) for n in _names(file.package, file.message_type)
    ]
    name = name.removeprefix(".")
    matches = [name] if name in names else [each for each in names if each.endswith(f".{name}")]
    if len(matches) > 1:
        raise ValueError(f"{path} has several {name!r}. Give one of: {_listed(matches)}")
    if not matches:
        raise ValueError(f"{path} has no message {name!r}. It has: {_listed(names)}")
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(matches[0]))


def _names(scope: str, messages: Iterable[Any]) -> Iterator[str]:
    for message in messages:
        if not message.options.map_entry:
            name = f"{scope}.{message.name}" if scope else message.name
            yield name
            yield from _names(name, message.nested_type)


def _listed(items: Iterable[str]) -> str:
    return listed(items, _MAX_LISTED_NAMES) or "none"
