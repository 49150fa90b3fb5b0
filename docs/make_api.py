"""Writes the API reference from the signatures and docstrings of the public names: `make docs`."""

from __future__ import annotations

import ast
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parent
MODULES = [
    "tfrecord_lite",
    "tfrecord_lite.detection",
    "tfrecord_lite.viz",
    *(f"tfrecord_lite.interop.{name}" for name in ("torch", "tfds", "arrow", "parquet")),
    *(f"tfrecord_lite.interop.{name}" for name in ("jsonl", "table", "tensorboard", "dask")),
]
_INTRODUCTION = """\
# API reference

Every public name, by module. `make docs` writes these pages from the docstrings, so change those.

| Module | For |
|---|---|
"""
_SEE_ALSO = (
    "See also the [other modules](../api.md) and the [type aliases](../api.md#type-aliases)."
)
_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|Warns|Examples?):\n", re.MULTILINE)
_LIST_SECTIONS = ("Args", "Attributes", "Raises", "Warns")
_LINE_LENGTH = 100
# Users get these from a function, and never call their constructors.
_RESULT_CLASSES = ("Pipeline", "PipelineInput", "GalleryServer")


def public_names(module_name: str) -> Iterator[tuple[str, Any]]:
    """What the module exports, each class followed by its own methods and properties."""
    module = importlib.import_module(module_name)
    for name in sorted(module.__all__, key=str.lower):
        value = getattr(module, name)
        yield name, value
        if inspect.isclass(value) and not is_generated(value):
            for member_name, member in _members(value, module).items():
                yield f"{name}.{member_name}", member


def is_generated(value: Any) -> bool:
    return hasattr(value, "DESCRIPTOR")


def _members(cls: type, module: Any) -> dict[str, Any]:
    """Members of a base class are included, unless that class has an entry of its own."""
    exported = {**vars(importlib.import_module(MODULES[0])), **vars(module)}
    members = {}
    for owner in reversed(cls.__mro__):
        has_own_entry = owner is not cls and exported.get(owner.__name__) is owner
        if owner.__module__.startswith(MODULES[0]) and not has_own_entry:
            members |= {name: getattr(cls, name) for name in vars(owner) if name[0] != "_"}
    return {
        name: member
        for name, member in members.items()
        if inspect.isroutine(member) or isinstance(member, property | cached_property)
        if not inspect.isdatadescriptor(member) or isinstance(member, property)
    }


def signature_of(value: Any) -> inspect.Signature | None:
    """None for a property, a protobuf message, and a constructor that is built in or private."""
    if not callable(value) or is_generated(value) or value.__name__ in _RESULT_CLASSES:
        return None
    if inspect.isclass(value) and issubclass(value, list):
        return None
    try:
        signature = inspect.signature(value)
    except ValueError:
        return None
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    return signature.replace(parameters=parameters)


def _signature_text(name: str, value: Any, signature: inspect.Signature) -> str:
    def annotation(hint: Any) -> str:
        return str(getattr(hint, "__forward_arg__", getattr(hint, "__name__", hint)))

    parts = []
    for each in signature.parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(part[0] == "*" for part in parts):
            parts.append("*")
        text = f"*{each.name}" if each.kind is each.VAR_POSITIONAL else each.name
        if each.annotation is not each.empty:
            text += f": {annotation(each.annotation)}"
        parts.append(text if each.default is each.empty else f"{text} = {each.default!r}")
    result = "" if inspect.isclass(value) else f" -> {annotation(signature.return_annotation)}"
    line = f"{name}({', '.join(parts)}){result}"
    if len(line) <= _LINE_LENGTH:
        return line
    return f"{name}(\n" + "".join(f"    {part},\n" for part in parts) + f"){result}"


def _markdown(docstring: str) -> Iterator[str]:
    summary, *sections = _SECTION.split(docstring)
    yield summary.strip()
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        body, *after = re.split(r"^(?=\S)", text, maxsplit=1, flags=re.MULTILINE)
        body = textwrap.dedent(body).strip()
        if title.startswith("Example"):
            yield f"<!-- not run: part of a program -->\n```python\n{body}\n```"
        elif title in _LIST_SECTIONS:
            yield f"**{'Arguments' if title == 'Args' else title}**"
            items = (" ".join(item.split()) for item in re.split(r"\n(?=\S)", body))
            yield "\n".join(re.sub(r"^([\w*, .]+):", r"- `\1`:", item) for item in items)
        else:
            yield f"**{title}** {body}"
        yield from map(str.strip, after)


def _entry(name: str, value: Any) -> Iterator[str]:
    yield f"{'###' if '.' in name else '##'} `{name}`"
    if is_generated(value):
        yield f"The protobuf message with the fields and wire format of `tf.train.{name}`."
        return
    if signature := signature_of(value):
        yield f"```\n{_signature_text(name, value, signature)}\n```"
    yield from _markdown(inspect.getdoc(value) or "")


def _aliases(text: str) -> str:
    """The definitions of the type aliases that the signatures in `text` use."""
    used = set(re.findall(r"\w+", "".join(re.findall(r"```(.*?)```", text, re.DOTALL))))
    found: dict[str, str] = {}
    for path in sorted((DOCS.parent / MODULES[0]).rglob("*.py")):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation) == "TypeAlias":
                found.setdefault(ast.unparse(node.target), ast.unparse(node.value))
    used |= {word for name in used & found.keys() for word in re.findall(r"\w+", found[name])}
    lines = "\n".join(f"{name} = {found[name]}" for name in sorted(used & found.keys()))
    about = "The signatures use these names for short. They are not exported."
    return f"## Type aliases\n\n{about}\n\n```\n{lines}\n```\n"


def pages() -> dict[Path, str]:
    """A page for each module, and `api.md`, which lists them."""
    written, index = {}, _INTRODUCTION
    for module_name in MODULES:
        about = inspect.getdoc(importlib.import_module(module_name)) or ""
        blocks = [f"# `{module_name}`", about, _SEE_ALSO]
        for name, value in public_names(module_name):
            blocks += _entry(name, value)
        page = f"api/{module_name.rpartition('.')[2]}.md"
        written[DOCS / page] = "\n\n".join(filter(None, blocks)) + "\n"
        index += f"| [`{module_name}`]({page}) | {about.splitlines()[0]} |\n"
    return written | {DOCS / "api.md": f"{index}\n{_aliases(''.join(written.values()))}"}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
