"""`view`: reading records, rendering them on threads, and writing them to one output."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal, NamedTuple

from tfrecord_lite._arguments import check_int
from tfrecord_lite._progress import progress_bar
from tfrecord_lite._threads import prefetch_map
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.datasets.conditions import Where
from tfrecord_lite.datasets.scan import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.detection.label_maps import LabelMapLike
from tfrecord_lite.errors import CorruptRecordError, argument
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.files import LocalFile
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import StorageOptions, as_local
from tfrecord_lite.viz.inputs import (
    MAX_RECORDS_WITHOUT_IMAGE,
    Sort,
    ViewOptions,
    first_problem,
    is_viewable,
    nothing_to_show,
)
from tfrecord_lite.viz.outputs import (
    Output,
    OutputKind,
    open_output,
    output_kind,
    refuse_to_overwrite_images,
)
from tfrecord_lite.viz.picking import Picker
from tfrecord_lite.viz.scene import DEFAULT_MIN_SCORE, RawRecord, Scene
from tfrecord_lite.viz.sheet import MAX_THUMBNAILS

_DEFAULT_LIMITS: dict[OutputKind, int] = {"gallery": 2000, "contact sheet": 48}
_MAX_LIMITS: dict[OutputKind, int] = {"gallery": 20_000, "contact sheet": MAX_THUMBNAILS}
_MAX_WARNINGS = 5
_THREADS = 4


@dataclass(frozen=True, kw_only=True)
class ViewResult:
    """What `view` wrote.

    Attributes:
        kind: "gallery", "contact sheet" or "folder".
        records: The number of records shown.
        total: The number that would be shown without `limit`, or None if they were not counted.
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
    where: Where = None,
    start: int = 0,
    limit: int | None = None,
    sample_size: int | None = None,
    seed: int = 0,
    sort: Sort = None,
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
        where: See `read_records`.
        start, sample_size, seed: See `copy`.
        limit: How many records to show. Without `sample_size`, the default is 2,000 for a gallery
            (at most 20,000), 48 for a contact sheet (at most 1,000), and all for a folder.
        sort: "errors" puts the records with the most false and missed boxes at `min_score` first.
            All selected records are scored, and `start` and `limit` then count in that order.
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
    path = as_local(os.fspath(output))
    kind = output_kind(path)
    if sample_size is not None:
        sample_size = _check_size("sample_size", sample_size, kind)
    if limit is None and sample_size is None:
        limit = _DEFAULT_LIMITS.get(kind)
    elif limit is not None:
        limit = _check_size("limit", limit, kind if sample_size is None else "folder")
    if sort:
        selection = Selection(where, sample_size=sample_size, seed=seed)
    else:
        read = limit + 1 if limit and sample_size is None else limit
        selection = Selection(where, start=start, limit=read, sample_size=sample_size, seed=seed)
    on_damage = "raise" if on_corrupt == "stop" else on_corrupt
    options = ViewOptions(
        source,
        ReadOptions(compression, on_damage, max_record_bytes, storage_options),
        selection,
        label_map=label_map,
        images=images,
        sort=sort,
        min_score=min_score,
        image_key=image_key,
        label_key=label_key,
        shape=shape,
    )
    input_files = list(options.files)
    if isinstance(label_map, str | os.PathLike) and os.path.isfile(label_map):
        input_files.append(LocalFile(os.fspath(label_map)))
    if images is not None:
        refuse_to_overwrite_images(path, images)
    picker = Picker(
        options, start=start, limit=limit, stops_at_damage=on_corrupt == "stop", progress=progress
    )
    expected = min(picker.total, limit) if picker.total and limit else sample_size

    with open_output(path, options, expected, input_files) as target:
        rendered = _require_images(_render(picker, options, target), picker)
        tally = _Tally(label_key)
        with progress_bar(rendered, shown=progress, total=expected) as records:
            for id, scene, result in records:
                target.add(scene, result, id)
                tally.add(scene)
        if label_key is not None and not tally.has_label_key:
            warn_caller(f"no record that is shown has the label key {label_key!r}")
        is_complete = not (picker.has_more or picker.damage)
        summary = ViewResult(
            kind=kind,
            records=tally.records,
            total=tally.records if is_complete else picker.total,
            has_more=picker.has_more,
            with_problems=tally.with_problems,
            without_pixels=tally.without_pixels,
            damage=picker.damage,
        )
        remark = left_out_note(summary)
        if summary.damage:
            remark = f"Reading stopped at damage: {summary.damage}"
        target.finish(remark, is_complete and not picker.is_selected)
    return summary


def left_out_note(result: ViewResult) -> str:
    """A sentence on the records that `limit` left out, or "" if there are none."""
    if not result.has_more:
        return ""
    if result.total:
        left_out = f"{result.total - result.records:,} of {result.total:,}"
    else:
        left_out = f"all after the first {result.records:,}"
    advice = f"{argument('limit')} sets how many are shown"
    if result.kind == "gallery":
        advice += ", and `tfrecord-lite view --serve` shows all"
    return f"Records left out: {left_out}. {advice}."


def _check_size(name: str, size: int, kind: OutputKind) -> int:
    size = check_int(argument(name), size, minimum=1)
    if size > _MAX_LIMITS.get(kind, size):
        raise ValueError(
            f"a {kind} holds at most {_MAX_LIMITS[kind]:,} records. For more, write to a folder, "
            "or run `tfrecord-lite view --serve`."
        )
    return size


class _Rendered(NamedTuple):
    id: int
    scene: Scene
    result: Any


def _render(picker: Picker, options: ViewOptions, output: Output) -> Iterator[_Rendered]:
    """The records in their order, decoded and rendered on threads."""

    def render(item: tuple[int, tuple[int, RawRecord]]) -> _Rendered:
        number, (id, record) = item
        scene = replace(options.builder, max_side=output.max_side(number)).from_record(record)
        return _Rendered(id, scene, output.render(scene, number))

    threads = _THREADS if all(file.is_repeatable for file in options.files) else 0
    return prefetch_map(lambda: enumerate(picker.records()), render, threads=threads)


def _require_images(records: Iterator[_Rendered], picker: Picker) -> Iterator[_Rendered]:
    """The records, or an error if none of the first ones has an image or boxes."""
    first: list[_Rendered] = []
    for record in islice(records, MAX_RECORDS_WITHOUT_IMAGE):
        first.append(record)
        if is_viewable(record.scene):
            yield from first
            first.clear()
            yield from records
            return
    if picker.is_selected and not (first or picker.damage):
        raise ValueError("no record is selected, so there is nothing to show")
    raise picker.damage or nothing_to_show([record.scene for record in first])


@dataclass
class _Tally:
    """Counts the records that are shown, and warns about the first few with problems."""

    label_key: str | None
    records: int = 0
    with_problems: int = 0
    without_pixels: int = 0
    has_label_key: bool = False

    def add(self, scene: Scene) -> None:
        self.records += 1
        self.has_label_key |= self.label_key in (scene.features or ())
        if scene.problems:
            self.with_problems += 1
            if self.with_problems <= _MAX_WARNINGS:
                warn_caller(first_problem(scene))
        elif scene.image is None:
            self.without_pixels += 1
