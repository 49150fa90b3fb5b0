"""Keeping, dropping and renaming the keys of records. No value is converted on the way."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeAlias

from google.protobuf.unknown_fields import UnknownFieldSet

from tfrecord_lite.datasets.batching import located
from tfrecord_lite.datasets.missing_keys import KeySearch, SeenKeys
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.features.reference_decoder import parse_example
from tfrecord_lite.framing.blocks import Block, Payloads

# Keys in which `*` stands for any text: a list of them, or text with commas between them.
KeyPatterns: TypeAlias = str | Iterable[str] | None

_MAX_REMEMBERED_KEYS = 100_000


class KeyEdits:
    """Edits of context features and feature lists alike. The arguments are checked here.

    Args:
        keep: Keep only these keys.
        drop: Of those, remove these.
        rename: The new name of each of these keys. All three arguments name the source's keys.
        always_kept: A key that stays, whatever `keep` and `drop` say.
    """

    def __init__(
        self,
        *,
        keep: KeyPatterns = None,
        drop: KeyPatterns = None,
        rename: Mapping[str, str] | None = None,
        always_kept: str | None = None,
    ) -> None:
        self._always_kept = always_kept
        self._keep = None if keep is None else _patterns("keep", keep)
        self._drop = [] if drop is None else _patterns("drop", drop)
        if self._keep == []:
            raise ValueError(f"{argument('keep')} names no key, so every record would be empty")
        self._rename = _checked_renames({} if rename is None else rename)
        for old in self._rename:
            if not self._is_kept(old):
                raise ValueError(
                    f"cannot rename {old!r}, because that key is removed. {argument('keep')} and "
                    f"{argument('drop')} take the names that the source has."
                )
        self._old_names = {new: old for old, new in self._rename.items()}
        # The names that no key has matched yet, each with its argument and its test of a key.
        self._unused: list[tuple[str, str, Callable[[str, str], bool]]] = []
        self._unused += [("keep", name, _matches) for name in self._keep or ()]
        self._unused += [("drop", name, _matches) for name in self._drop]
        self._unused += [("rename", name, operator.eq) for name in self._rename]
        self._seen = SeenKeys()
        # Each key is looked up once. Those that change get a new name, or None if they are removed.
        self._known: set[str] = set()
        self._changes: dict[str, str | None] = {}

    def __bool__(self) -> bool:
        return bool(self._keep or self._drop or self._rename)

    def apply(
        self, blocks: Iterable[Block], *, is_whole_source: bool, search: KeySearch | None = None
    ) -> Iterator[Block]:
        """The edited records of one pass. A record without such keys keeps its bytes.

        If the blocks are only part of the source, `search` looks for a name that they lack.

        Raises:
            DecodeError: A payload is not an Example.
            ValueError: A new name is in use, or a name is in no record.
        """
        yield from map(self.edit, blocks)
        self.refuse_unused_names(is_whole_source=is_whole_source, search=search)

    def edit(self, block: Block) -> Block:
        """One step of `apply`. Call `refuse_unused_names` after the last block."""
        if not self:
            return block
        if len(self._known) > _MAX_REMEMBERED_KEYS:
            self._known, self._changes = set(), {}
        payloads: list[bytes] = []
        try:
            for payload in block.payloads:
                payloads.append(self._edit_payload(payload))
        except DecodeError as error:
            error.index = len(payloads)
            raise located(error, block) from None
        except ValueError as error:
            row = len(payloads)
            raise ValueError(f"{block.location(row)}: {error}") from None
        self._seen.add(len(block))
        return Block(Payloads.of(payloads), block.paths, block.indexes)

    def refuse_unused_names(
        self, *, is_whole_source: bool, search: KeySearch | None = None
    ) -> None:
        for option, name, matches in self._unused:
            search_name = partial(search, matches=matches) if search else None
            typos = self._seen.missing(
                name, argument(option), is_whole_source=is_whole_source, search=search_name
            )
            if typos:
                raise ValueError(f"{typos[0].message} Correct the name, or leave it out.")

    def _edit_payload(self, payload: bytes) -> bytes:
        message = parse_example(payload)
        context, lists = message.context, message.feature_lists
        is_changed = self._edit_section(context, context.feature)
        if lists.feature_list:
            is_changed |= self._edit_section(lists, lists.feature_list)
        return message.SerializeToString(deterministic=True) if is_changed else payload

    def _edit_section(self, section: Any, entries: Any) -> bool:
        keys = set(entries)
        if not keys <= self._known:
            self._learn(keys - self._known)
        changed = keys & self._changes.keys()
        if not changed:
            return False
        # A map entry that protobuf holds as an unknown field would bring a removed key back.
        if len(UnknownFieldSet(section)):
            section.DiscardUnknownFields()
        # All old keys go before the new ones come, so that two keys can be swapped.
        renamed = {}
        for key in changed:
            if (new := self._changes[key]) is not None:
                renamed[new] = entries[key].SerializeToString()
            del entries[key]
        for new, value in renamed.items():
            entries[new].ParseFromString(value)
        return True

    def _learn(self, keys: set[str]) -> None:
        self._seen.add(0, keys)
        for key in sorted(keys):
            if (new := self._new_name(key)) != key:
                self._changes[key] = new
            self._unused = [
                (option, name, matches)
                for option, name, matches in self._unused
                if not matches(key, name)
            ]
        self._known |= keys

    def _new_name(self, key: str) -> str | None:
        if not self._is_kept(key):
            return None
        if key in self._old_names and key not in self._rename:
            raise ValueError(
                f"cannot rename {self._old_names[key]!r} to {key!r}, because that key exists. "
                f"Choose another name, or replace it by adding {argument('drop', key)}."
            )
        return self._rename.get(key, key)

    def _is_kept(self, key: str) -> bool:
        is_listed = self._keep is None or any(_matches(key, pattern) for pattern in self._keep)
        is_dropped = any(_matches(key, pattern) for pattern in self._drop)
        return key == self._always_kept or (is_listed and not is_dropped)


def _matches(key: str, pattern: str) -> bool:
    return fnmatchcase(key, pattern.replace("[", "[[]").replace("?", "[?]"))


def _patterns(option: str, patterns: str | Iterable[str]) -> list[str]:
    if isinstance(patterns, str):
        return [name for part in patterns.split(",") if (name := part.strip())]
    names = list(patterns) if isinstance(patterns, Iterable) else [patterns]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{option} takes a list of keys, not {patterns!r:.80}")
    return names


def _checked_renames(rename: Mapping[str, str]) -> dict[str, str]:
    is_mapping = isinstance(rename, Mapping)
    if not is_mapping or not all(isinstance(name, str) for name in (*rename, *rename.values())):
        raise TypeError(f'rename takes a dict such as {{"old": "new"}}, not {rename!r:.80}')
    old_names: dict[str, str] = {}
    for old, new in rename.items():
        if old_names.setdefault(new, old) != old:
            raise ValueError(f"cannot rename both {old_names[new]!r} and {old!r} to {new!r}")
    return dict(rename)
