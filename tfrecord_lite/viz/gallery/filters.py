"""Which records a served gallery lists, and in what order. `page/offline.js` has the same rules.

Filters and orders work on facts: each record's classes, findings and outcomes. A record is listed
if it passes every kind of filter that is in use:

- `search`: "#12" is the record with that id. Any other text must be in its title, or in a class
  that is visible in it.
- `codes`: it has one of these findings.
- `outcomes`: it has a box with one of these outcomes, and of one of `classes` if there are any.
- `classes`, without `outcomes`: one of them is visible in it.
- `cell`: it counts in this cell of the confusion matrix.
- `where`: it meets all these conditions. Only a served gallery has conditions.
"""

from __future__ import annotations

import re
import time
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tfrecord_lite._arrays import Array, Positions
from tfrecord_lite.datasets.where.conditions import parse_conditions
from tfrecord_lite.datasets.where.matcher import Matcher
from tfrecord_lite.detection.checks.findings import Finding
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.framing.blocks import Block, Payloads
from tfrecord_lite.storage.spool import Spool
from tfrecord_lite.viz.gallery.counts import Thresholds
from tfrecord_lite.viz.record_store import RecordStore
from tfrecord_lite.viz.scene import Scene

Kind: TypeAlias = Literal["class", "truth", "predictions", "finding", "cell"]
# Takes a fact's kind, name and other name. Returns a truth value, or a weight.
_Test: TypeAlias = Callable[[str, str | None, str | None], int]

_STORED_FACT = np.dtype(
    [("row", "u4"), ("tag", "u4"), ("start", "u2"), ("stop", "u2"), ("times", "u4")]
)
_RECORDS_PER_WRITE, _FACTS_PER_READ, _RECORDS_PER_TEST = 1024, 1 << 18, 8192
_MAX_TITLE_LENGTH = 4096
_SEPARATORS = re.compile(r"[\s_-]+")


# Kind, name, other name, start, stop and times: something that a record has so many times, at the
# steps from start up to before stop. The name is a finding's code, or the class of the image, of
# true boxes or of predictions. For a cell of the confusion matrix, it is the true class and the
# other name is the predicted one, and None is the background.
Fact: TypeAlias = tuple[Kind, str | None, str | None, int, int, int]


def facts_of(scene: Scene, findings: Iterable[Finding], thresholds: Thresholds) -> list[Fact]:
    always = len(thresholds)
    found: dict[tuple[Kind, str | None, str | None, int, int], int] = defaultdict(int)
    for category in (*scene.classes, *(each.category for each in scene.mask_classes)):
        found["class", category.name, None, 0, always] += 1
    for finding in findings:
        found["finding", finding.code, None, 0, always] += 1
    for box in scene.boxes:
        if box.is_prediction:
            found["predictions", box.category.name, None, 0, thresholds.passed_by(box.score)] += 1
        else:
            found["truth", box.category.name, None, 0, always] += 1
    cells = scene.matching.cells(thresholds.scores[0]) if scene.matching else []
    for truth, predicted, above, up_to in cells:
        start, stop = thresholds.passed_by(above), thresholds.passed_by(up_to)
        if start < stop:
            true_name = None if truth is None else str(truth)
            predicted_name = None if predicted is None else str(predicted)
            found["cell", true_name, predicted_name, start, stop] += 1
    return [(*key, times) for key, times in found.items()]


class Query(NamedTuple):
    """What the page asks for. `hidden` has "truth" or "predictions" if those are switched off."""

    search: str
    where: list[str]
    classes: list[str]
    codes: list[str]
    outcomes: list[str]
    cell: list[str | None] | None
    step: int
    hidden: list[str]
    order: str
    seed: int

    @property
    def searched_id(self) -> int | None:
        return int(self.search[1:]) if re.fullmatch("#[0-9]{1,100}", self.search) else None

    @property
    def needs_facts(self) -> bool:
        has_phrase = self.search and self.searched_id is None
        filters = (has_phrase, self.classes, self.codes, self.outcomes, self.cell)
        return any(filters) or self.order == "errors"


class FactIndex:
    """The facts and titles of the records, in temporary files. It is not thread-safe."""

    def __init__(self) -> None:
        self._facts, self._titles = Spool(), Spool()
        # A tag is the number of a fact's kind and names.
        self._tags: dict[tuple[str, str | None, str | None], int] = {}
        self._title_offsets = [0]
        self._new_facts: list[tuple[int, int, int, int, int]] = []
        self._new_titles: list[str] = []
        self._rows = 0

    def add(self, title: str, facts: list[Fact], counted_classes: Container[str]) -> None:
        """Classes beyond the counted ones can be searched for, but have no tag."""
        texts = [title[-_MAX_TITLE_LENGTH:]]
        for kind, name, other, start, stop, times in facts:
            if kind in ("class", "truth", "predictions") and name not in counted_classes:
                texts.append(name or "")
            else:
                tag = self._tags.setdefault((kind, name, other), len(self._tags))
                self._new_facts.append((self._rows, tag, start, stop, times))
        self._new_titles.append("\t".join(map(_search_text, texts)))
        self._rows += 1
        if len(self._new_titles) == _RECORDS_PER_WRITE:
            self._write()

    def rows(self, query: Query, ids: Positions, aliases: Mapping[str, str]) -> Positions:
        """The listed rows in their order, among the first rows, whose ids are given.

        The query's condition is not applied.
        """
        self._write()

        def totals(test: _Test) -> Array:
            return self._totals(test, query.step, len(ids), aliases)

        def has_class(is_wanted: Callable[[str], bool]) -> Array:
            kinds = {"class", "truth", "predictions"}.difference(query.hidden)
            return totals(lambda kind, name, _: kind in kinds and is_wanted(name or "")) > 0

        def has_outcome(kind: str, truth: str | None, predicted: str | None) -> bool:
            return kind == "cell" and any(
                outcome in query.outcomes and (not query.classes or name in query.classes)
                for outcome, name in _outcomes_of_cell(truth, predicted)
            )

        is_listed = np.ones(len(ids), bool)
        if query.searched_id is not None:
            is_listed &= ids == min(query.searched_id, 2**62)
        elif phrase := _search_text(query.search):
            in_class = has_class(lambda name: phrase in _search_text(name))
            is_listed &= in_class | self._titles_with(phrase, len(ids))
        if query.codes:
            is_listed &= totals(lambda kind, code, _: kind == "finding" and code in query.codes) > 0
        if query.outcomes:
            is_listed &= totals(has_outcome) > 0
        elif query.classes:
            is_listed &= has_class(query.classes.__contains__)
        if query.cell:
            is_listed &= totals(lambda kind, *names: kind == "cell" and [*names] == query.cell) > 0
        rows = np.flatnonzero(is_listed)
        if query.order == "errors":
            return rows[np.argsort(-totals(_errors_per_fact)[rows], kind="stable")]
        if query.order == "shuffle":
            return rows[np.argsort(_shuffle_keys(ids[rows], query.seed))]
        return rows

    def close(self) -> None:
        self._facts.close()
        self._titles.close()

    def _write(self) -> None:
        if self._new_titles:
            self._facts.append(np.array(self._new_facts, _STORED_FACT).tobytes())
            self._titles.append("\n".join(self._new_titles).encode(errors="replace"))
            self._title_offsets.append(self._titles.size)
            self._new_facts, self._new_titles = [], []

    def _totals(self, test: _Test, step: int, size: int, aliases: Mapping[str, str]) -> Array:
        """For each of the first `size` rows, the sum of `test` over its facts at that step."""

        def named(name: str | None) -> str | None:
            return name and aliases.get(name, name)

        tests = [test(kind, named(name), named(other)) for kind, name, other in self._tags]
        weights, totals = np.array(tests, np.int32), np.zeros(size, np.int32)
        read_bytes = _FACTS_PER_READ * _STORED_FACT.itemsize
        for start in range(0, self._facts.size, read_bytes):
            facts = np.frombuffer(self._facts.read(start, start + read_bytes), _STORED_FACT)
            facts = facts[weights[facts["tag"]] > 0]
            facts = facts[(facts["start"] <= step) & (step < facts["stop"]) & (facts["row"] < size)]
            np.add.at(totals, facts["row"], weights[facts["tag"]] * facts["times"].astype(np.int32))
        return totals

    def _titles_with(self, phrase: str, size: int) -> Array:
        wanted, found = phrase.encode(errors="replace"), bytearray()
        for text in map(self._titles.read, self._title_offsets, self._title_offsets[1:]):
            found.extend(wanted in title for title in text.split(b"\n"))
        return np.frombuffer(found, bool)[:size]


class ConditionPass:
    """Tests the records of a store against conditions, for a short time at each call.

    A record that is damaged, or is not an Example, does not match.

    Attributes:
        matches: A byte for each row that has been tested.
    """

    def __init__(self, conditions: Iterable[str], store: RecordStore) -> None:
        self.matches = bytearray()
        self._matcher = Matcher(parse_conditions(conditions))
        self._store = store

    def advance(self, seconds: float) -> None:
        """Raises `ValueError` for a value of the wrong kind."""
        deadline, size = time.monotonic() + seconds, len(self._store)
        while (start := len(self.matches)) < size and time.monotonic() < deadline:
            records = self._store.records(start, _RECORDS_PER_TEST)
            contents, paths, indexes = zip(*records, strict=True)
            is_intact = np.array([isinstance(content, bytes) for content in contents])
            payloads = Payloads.of([each if isinstance(each, bytes) else b"" for each in contents])
            block = Block(payloads, np.array(paths, object), np.array(indexes))
            self.matches += (self._test(block) & is_intact).tobytes()

    def warnings(self, is_finished: bool, is_whole_source: bool) -> list[str]:
        """Likely typos, such as an unknown key. At the end, one that is an error is raised."""
        typos = self._matcher.likely_typos(is_whole_source=is_finished and is_whole_source)
        for typo in typos:
            if typo.is_error and is_finished:
                raise ValueError(typo.message)
        return [typo.message for typo in typos]

    def _test(self, block: Block) -> Array:
        try:
            return self._matcher.mask(block)
        except DecodeError:
            if len(block) == 1:
                return np.zeros(1, bool)
        middle = len(block) // 2
        return np.concatenate([self._test(block[:middle]), self._test(block[middle:])])


def _search_text(text: str) -> str:
    """Spaces, hyphens and underscores are alike, so that "white queen" finds "white-queen"."""
    return _SEPARATORS.sub(" ", unicodedata.normalize("NFKC", text).lower())


def _outcomes_of_cell(truth: str | None, predicted: str | None) -> list[tuple[str, str | None]]:
    """Each outcome with its class. Confusing two classes is both a false and a missed box."""
    if truth == predicted:
        return [("correct", truth)]
    return [pair for pair in (("false", predicted), ("missed", truth)) if pair[1] is not None]


def _errors_per_fact(kind: str, name: str | None, other: str | None) -> int:
    return len(_outcomes_of_cell(name, other)) if kind == "cell" and name != other else 0


def _shuffle_keys(ids: Positions, seed: int) -> Array:
    """MurmurHash3's 32-bit finaliser, which a page can compute too. No two keys are equal."""
    keys = ids.astype(np.uint32) + np.uint32(seed * 0x9E3779B9 % 2**32)
    keys = (keys ^ (keys >> 16)) * np.uint32(0x85EBCA6B)
    keys = (keys ^ (keys >> 13)) * np.uint32(0xC2B2AE35)
    return np.asarray(keys ^ (keys >> 16))
