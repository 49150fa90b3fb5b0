"""`view`: reading records, rendering them on threads, and writing them to one output."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal, NamedTuple

from tfrecord_lite._arguments import check_int
from tfrecord_lite._progress import progress_bar
from tfrecord_lite._threads import prefetch_map
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.datasets.reader import RecordReader, count
from tfrecord_lite.datasets.scan import OnCorrupt
from tfrecord_lite.detection.checks.checker import Checker
from tfrecord_lite.detection.label_maps import LabelMapLike
from tfrecord_lite.detection.reading import SampleMaker
from tfrecord_lite.errors import CorruptRecordError, DecodeError, TFRecordError, argument
from tfrecord_lite.features.decoder import decode
from tfrecord_lite.features.image_search import parse_shape
from tfrecord_lite.features.images import pillow
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.files import LocalFile, RecordFile
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import StorageOptions, as_local
from tfrecord_lite.viz.outputs import (
    Output,
    OutputKind,
    open_output,
    output_kind,
    refuse_to_overwrite_images,
)
from tfrecord_lite.viz.scene import DEFAULT_MIN_SCORE, Problem, Scene, SceneBuilder
from tfrecord_lite.viz.sheet import MAX_THUMBNAILS

_DEFAULT_LIMITS: dict[OutputKind, int] = {"gallery": 2000, "contact sheet": 48}
_MAX_LIMITS: dict[OutputKind, int] = {"gallery": 20_000, "contact sheet": MAX_THUMBNAILS}
# Counting the records that are left out takes about a second at this size.
_MAX_BYTES_TO_COUNT = 2**30
_MAX_RECORDS_WITHOUT_IMAGE = 100
_MAX_WARNINGS, _MAX_KEYS_IN_MESSAGE = 5, 20
_THREADS = 4


@dataclass(frozen=True, kw_only=True)
class ViewResult:
    """What `view` wrote.

    Attributes:
        kind: "gallery", "contact sheet" or "folder".
        records: The number of records shown.
        total: The number of records in the source, or None if they were not counted.
        has_more: Whether `limit` left records out.
        with_problems: Records that could not be shown in full, such as for a damaged image.
        without_pixels: Records drawn on a blank canvas, because they have no image.
        damage: With `on_corrupt="stop"`, the error at which reading stopped. Otherwise None.
    """

    kind: OutputKind
    records: int
    total: int | None
    has_more: bool
    with_problems: int
    without_pixels: int
    damage: CorruptRecordError | None


def view(
    source: Source,
    output: str | os.PathLike[str],
    *,
    label_map: LabelMapLike = None,
    images: str | os.PathLike[str] | None = None,
    limit: int | None = None,
    min_score: float = DEFAULT_MIN_SCORE,
    image_key: str | None = None,
    label_key: str | None = None,
    shape: str | Sequence[int | str] | None = None,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt | Literal["stop"] = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> ViewResult:
    """Write records' images and boxes as a gallery, a contact sheet or a folder of images.

    A record that cannot be shown in full is marked in red, and the first five also give a warning.
    The output appears whole or not at all, and a missing parent folder is created.

    Args:
        source: The records. See `read_records`.
        output: A `.html` path or URL for a gallery, a `.png` or `.jpg` one for a contact sheet, or
            a local folder for one PNG per record.
        label_map: A `LabelMap`, dict, path or URL that names the classes.
        images: A folder with the images of records that have no pixels, matched by file name or
            source id.
        limit: How many records to show, from the first. The default is 2,000 for a gallery (at most
            20,000), 48 for a contact sheet (at most 1,000), and all for a folder.
        min_score: Predictions with a lower score are hidden. In a gallery, the slider starts here.
        image_key: The key that holds the image. By default, all keys are searched.
        label_key: The key that holds the image's class. By default, usual names are tried.
        shape: The shape of raw pixels, such as `(28, 28)`, `(3, 32, 32)` for channels first, or
            `("rows", "cols", 3)` with keys that hold sizes. Text such as `"28x28"` works too.
        compression, max_record_bytes, storage_options: See `read_records`.
        on_corrupt: As in `read_records`, or "stop" to write the records before the damage and
            return the error as the result's `damage`.
        progress: Show a progress bar, if standard error is a terminal.

    Returns:
        The counts of what was written.

    Raises:
        CorruptRecordError: A file is damaged and `on_corrupt` is "raise", or the damage comes
            before any record that can be shown.
        DecodeError: The records are not Examples.
        ImportError: Pillow is not installed.
        ValueError: An argument is invalid, the output would overwrite an input, or none of the
            first 100 records has an image or a box.

    Example:
        result = viz.view("train.record", "train.html", label_map="label_map.pbtxt")
        print(result.records, result.with_problems)
    """
    pillow()
    path = as_local(os.fspath(output))
    kind = output_kind(path)
    limit = _check_limit(limit, kind)
    if not math.isfinite(min_score):
        raise ValueError(f"{argument('min_score')} must be a number such as 0.5, not {min_score}")
    reader = RecordReader(
        source,
        compression=compression,
        on_corrupt="raise" if on_corrupt == "stop" else on_corrupt,
        max_record_bytes=max_record_bytes,
        storage_options=storage_options,
    )
    maker = SampleMaker(label_map, images, storage_options=storage_options)
    builder = SceneBuilder(maker, image_key, label_key, parse_shape(shape))
    inputs = list(reader.files)
    if isinstance(label_map, str | os.PathLike) and os.path.isfile(label_map):
        inputs.append(LocalFile(os.fspath(label_map)))
    if images is not None:
        refuse_to_overwrite_images(path, images)
    total = _count_if_quick(reader.files, compression, max_record_bytes) if limit else None
    expected = min(total, limit) if total and limit else None
    checker = Checker(maker.label_map, needs_pixels=images is None and image_key is None)

    with open_output(
        path,
        min_score=float(min_score),
        title=_title(reader.files),
        expected=expected,
        inputs=inputs,
        storage_options=storage_options,
    ) as target:
        renderer = _Renderer(reader, builder, target, limit, stops_at_damage=on_corrupt == "stop")
        tally = _Tally(label_key)
        with progress_bar(_require_images(renderer), shown=progress, total=expected) as records:
            for features, scene, rendered in records:
                is_checked = kind == "gallery" and scene.is_detection
                findings = checker.add(scene.path, scene.index, features) if is_checked else []
                target.add(rendered, findings)
                tally.add(scene, features)
        if label_key is not None and not tally.has_label_key:
            warn_caller(f"no record that is shown has the label key {label_key!r}")
        is_complete = not (renderer.has_more or renderer.damage)
        result = ViewResult(
            kind=kind,
            records=tally.records,
            total=tally.records if is_complete else total,
            has_more=renderer.has_more,
            with_problems=tally.with_problems,
            without_pixels=tally.without_pixels,
            damage=renderer.damage,
        )
        note = left_out_note(result)
        if result.damage:
            note = f"Reading stopped at damage: {result.damage}"
        target.finish(note, checker.finish(complete=is_complete) if tally.has_detection else [])
    return result


def left_out_note(result: ViewResult) -> str:
    """A sentence on the records that `limit` left out, or "" if there are none."""
    if not result.has_more:
        return ""
    if result.total:
        left_out = f"{result.total - result.records:,} of {result.total:,}"
    else:
        left_out = f"all after the first {result.records:,}"
    return f"Records left out: {left_out}. {argument('limit')} sets how many are shown."


def _check_limit(limit: int | None, kind: OutputKind) -> int | None:
    if limit is None:
        return _DEFAULT_LIMITS.get(kind)
    limit = check_int(argument("limit"), limit, minimum=1)
    if limit > _MAX_LIMITS.get(kind, limit):
        raise ValueError(
            f"a {kind} holds at most {_MAX_LIMITS[kind]:,} records. For more, write to a folder."
        )
    return limit


def _count_if_quick(
    files: list[RecordFile], compression: Compression, max_record_bytes: int
) -> int | None:
    sizes = [file.size() if isinstance(file, LocalFile) else None for file in files]
    if None in sizes or sum(filter(None, sizes)) > _MAX_BYTES_TO_COUNT:
        return None
    try:
        return count(
            files,
            compression=compression,
            on_corrupt=lambda error: None,
            max_record_bytes=max_record_bytes,
        )
    except TFRecordError:
        return None


def _title(files: list[RecordFile]) -> str:
    first, others = os.path.basename(files[0].name), len(files) - 1
    if not others:
        return first
    return f"{first} and {others:,} more {'file' if others == 1 else 'files'}"


class _RenderedRecord(NamedTuple):
    """`features` is None for a record that is not an Example."""

    features: dict[str, Any] | None
    scene: Scene
    rendered: Any


class _Renderer:
    """Yields the records in order, decoded and rendered on threads.

    Afterwards, `has_more` and `damage` say why it stopped before the end of the source.
    """

    def __init__(
        self,
        reader: RecordReader,
        builder: SceneBuilder,
        output: Output,
        limit: int | None,
        *,
        stops_at_damage: bool,
    ) -> None:
        self._reader = reader
        self._builder = builder
        self._output = output
        self._limit = limit
        self._stops_at_damage = stops_at_damage
        self.has_more = False
        self.damage: CorruptRecordError | None = None

    def __iter__(self) -> Iterator[_RenderedRecord]:
        threads = _THREADS if self._reader.is_repeatable else 0
        try:
            yield from prefetch_map(self._numbered_records, self._render, threads=threads)
        except CorruptRecordError as error:
            if not self._stops_at_damage:
                raise
            self.damage = error

    def _numbered_records(self) -> Iterator[tuple[int, tuple[bytes, str, int]]]:
        records = enumerate(self._reader.records())
        yield from islice(records, self._limit)
        try:
            self.has_more = next(records, None) is not None
        except TFRecordError:  # The fault is in a record that was not asked for.
            self.has_more = True

    def _render(self, record: tuple[int, tuple[bytes, str, int]]) -> _RenderedRecord:
        number, (payload, path, index) = record
        try:
            features = decode(payload)
        except DecodeError as error:
            scene = Scene(path=path, index=index)
            scene.problems.append(Problem("unreadable-record", str(error)))
            return _RenderedRecord(None, scene, self._output.render(scene, number))
        builder = replace(self._builder, max_side=self._output.max_side(number))
        scene = builder.from_features(features, path, index)
        return _RenderedRecord(features, scene, self._output.render(scene, number))


@dataclass
class _Tally:
    """Counts the records that are shown, and warns about the first few with problems."""

    label_key: str | None
    records: int = 0
    with_problems: int = 0
    without_pixels: int = 0
    has_label_key: bool = False
    has_detection: bool = False

    def add(self, scene: Scene, features: dict[str, Any] | None) -> None:
        self.records += 1
        self.has_label_key |= self.label_key in (features or ())
        self.has_detection |= scene.is_detection
        if scene.problems:
            self.with_problems += 1
            if self.with_problems <= _MAX_WARNINGS:
                warn_caller(_first_problem(scene))
        elif scene.image is None:
            self.without_pixels += 1


def _require_images(renderer: _Renderer) -> Iterator[_RenderedRecord]:
    """The renderer's records, or an error if none of the first ones has an image or boxes."""
    records = iter(renderer)
    first: list[_RenderedRecord] = []
    for record in islice(records, _MAX_RECORDS_WITHOUT_IMAGE):
        first.append(record)
        codes = {problem.code for problem in record.scene.problems}
        is_readable = record.scene.is_detection or "unreadable-record" not in codes
        if is_readable and "image-missing" not in codes:
            yield from first
            first.clear()
            yield from records
            return
    raise renderer.damage or _nothing_to_show(first)


def _nothing_to_show(records: list[_RenderedRecord]) -> Exception:
    if not records:
        return ValueError("there are no records to show")
    features, scene, _ = next((each for each in records if each.features is not None), records[0])
    if features is None:
        return DecodeError(scene.problems[0].message, path=scene.path, index=scene.index)
    keys = ", ".join(sorted(features)[:_MAX_KEYS_IN_MESSAGE]) or "none"
    if len(features) > _MAX_KEYS_IN_MESSAGE:
        keys += ", ..."
    return ValueError(
        f"found no image to show. {_first_problem(scene)}. Its keys are: {keys}. Name the image's "
        f"key with {argument('image_key')}, and give raw pixels a shape, such as "
        f"{argument('shape', '28x28')}."
    )


def _first_problem(scene: Scene) -> str:
    return f"{scene.path}, record {scene.index}: {scene.problems[0].message}"
