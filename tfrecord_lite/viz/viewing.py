"""From a source to a gallery, a contact sheet or a folder of pictures."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from tfrecord_lite._progress import progress_bar
from tfrecord_lite._threads import prefetch_map
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.detection.checks.checker import Checker
from tfrecord_lite.detection.label_maps import LabelMapLike
from tfrecord_lite.detection.reading import SampleMaker, records_in
from tfrecord_lite.errors import CorruptRecordError, DecodeError, TFRecordError
from tfrecord_lite.features.decoder import decode
from tfrecord_lite.features.images import pillow
from tfrecord_lite.storage.sources import Source, find_files
from tfrecord_lite.viz import planning
from tfrecord_lite.viz.gallery import Gallery
from tfrecord_lite.viz.outputs import Folder, Output, SheetFile
from tfrecord_lite.viz.planning import GALLERY, SHEET
from tfrecord_lite.viz.scenes import MIN_SCORE, Problem, Scene
from tfrecord_lite.viz.searching import Shape
from tfrecord_lite.viz.staging import Stage

_RECORDS_TO_FIND_A_PICTURE = 100
_MOST_WARNINGS, _MOST_KEYS_NAMED, _THREADS = 5, 20, 4


class Viewed(NamedTuple):
    """`total` is None if there are more records, but they were not counted."""

    kind: str
    records: int
    total: int | None
    with_problems: int
    without_pixels: int
    left_out: str
    damage: CorruptRecordError | None


class _Shot(NamedTuple):
    features: dict[str, Any] | None
    scene: Scene
    rendered: Any


def view(
    source: Source,
    output: str,
    *,
    label_map: LabelMapLike = None,
    images: str | None = None,
    limit: int | None = None,
    min_score: float = MIN_SCORE,
    image_key: str | None = None,
    label_key: str | None = None,
    shape: Shape | None = None,
    **options: Any,
) -> Viewed:
    """Write the first `limit` records. Damage to a file ends the view, which is still written."""
    pillow()
    kind = planning.kind_of_output(output)
    limit = planning.limit_for(kind, limit)
    files = find_files(source)
    stage = Stage(SampleMaker(label_map, images), image_key, label_key, shape)
    planning.protect_inputs(output, files, label_map, images)
    total = None if limit is None else planning.count_if_quick(files, options)
    expected = min(total, limit) if total and limit else None
    target: Output
    if kind == GALLERY:
        target = Gallery(output, min_score, planning.title_of(files), expected)
    else:
        target = (SheetFile if kind == SHEET else Folder)(output, min_score)
    checker = Checker(stage.maker.label_map, needs_pixels=images is None and image_key is None)
    shots = _Shots(RecordReader(files, **options), limit, stage, target)

    shown = with_problems = without_pixels = 0
    has_label_key = label_key is None
    with progress_bar(_once_worth_showing(shots), shown=True, total=expected) as bar:
        for features, scene, rendered in bar:
            is_checked = kind == GALLERY and scene.is_detection
            target.add(
                rendered, checker.add(scene.path, scene.index, features) if is_checked else []
            )
            shown += 1
            has_label_key |= label_key in (features or ())
            without_pixels += scene.picture is None and not scene.problems
            with_problems += bool(scene.problems)
            if scene.problems and with_problems <= _MOST_WARNINGS:
                warnings.warn(_located(scene), stacklevel=2)
    if not has_label_key:
        warnings.warn(f"no record that is shown has the label key {label_key!r}", stacklevel=2)

    left_out = ""
    if shots.has_more:
        rest = f"{total - shown:,} of {total:,}" if total else f"all after the first {shown:,}"
        left_out = f"Records left out: {rest}. -n sets how many are shown."
    notes = (
        [f"Reading stopped at damage: {shots.damage}"]
        if shots.damage
        else [left_out] * shots.has_more
    )
    is_whole = not (shots.has_more or shots.damage)
    target.finish(notes, checker.finish(complete=is_whole) if shots.has_detection else [])
    total = shown if is_whole else total
    return Viewed(kind, shown, total, with_problems, without_pixels, left_out, shots.damage)


class _Shots:
    """The records in order, decoded and drawn on threads. Afterwards, it knows why they ended."""

    def __init__(
        self, reading: RecordReader, limit: int | None, stage: Stage, target: Output
    ) -> None:
        self._reading, self._limit, self._stage, self._target = reading, limit, stage, target
        self.has_more = self.has_detection = False
        self.damage: CorruptRecordError | None = None

    def __iter__(self) -> Iterator[_Shot]:
        threads = _THREADS if self._reading.is_repeatable else 0
        try:
            yield from prefetch_map(self._records, self._shoot, threads=threads)
        except CorruptRecordError as error:
            self.damage = error

    def _records(self) -> Iterator[tuple[int, tuple[bytes, str, int]]]:
        records = enumerate(records_in(self._reading.blocks()))
        yield from islice(records, self._limit)
        try:
            self.has_more = next(records, None) is not None
        except TFRecordError:  # It lies past what was asked for.
            self.has_more = True

    def _shoot(self, record: tuple[int, tuple[bytes, str, int]]) -> _Shot:
        number, (payload, path, index) = record
        try:
            features = decode(payload)
        except DecodeError as error:
            features = None
            scene = Scene(
                path=path, index=index, problems=[Problem("unreadable-record", str(error))]
            )
        else:
            stage = replace(self._stage, side=self._target.side(number))
            scene = stage.of_features(features, path, index)
            self.has_detection |= scene.is_detection
        return _Shot(features, scene, self._target.render(scene, number))


def _once_worth_showing(shots: _Shots) -> Iterator[_Shot]:
    """Holds records back until one has a picture or boxes, so that a table leaves no output."""
    held: list[_Shot] = []
    rest = iter(shots)
    for shot in islice(rest, _RECORDS_TO_FIND_A_PICTURE):
        held.append(shot)
        codes = {problem.code for problem in shot.scene.problems}
        if not codes & {"image-missing", "unreadable-record"} or (
            shot.scene.is_detection and "image-missing" not in codes
        ):
            yield from held
            held.clear()
            yield from rest
            return
    if shots.damage:
        raise shots.damage
    if not held:
        raise ValueError("there are no records to show")
    features, scene, _ = next((shot for shot in held if shot.features is not None), held[0])
    if features is None:
        raise DecodeError(scene.problems[0].message, path=scene.path, index=scene.index)
    keys = [*sorted(features)[:_MOST_KEYS_NAMED], *["..."] * (len(features) > _MOST_KEYS_NAMED)]
    raise ValueError(
        f"found no picture to show. {_located(scene)}. Its keys are: {', '.join(keys) or 'none'}. "
        "Name the pictures with --image-key, and give raw pixels a --shape such as 28x28."
    )


def _located(scene: Scene) -> str:
    return f"{scene.path}, record {scene.index}: {scene.problems[0].message}"
