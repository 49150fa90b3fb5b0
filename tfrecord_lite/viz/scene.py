"""A scene is what there is to show of one record: its image, boxes, class and problems.

Every output draws scenes. Bad data never raises here: it becomes one of the scene's problems.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection import Boxes, LabelMap, Sample, keys
from tfrecord_lite.detection.boxes import UNKNOWN_LABEL
from tfrecord_lite.detection.checks.findings import ERROR, Finding, damage_finding
from tfrecord_lite.detection.checks.records import Parsed
from tfrecord_lite.detection.classes import (
    ClassKey,
    class_key,
    find_classes,
    find_name,
    map_for_labels_of,
)
from tfrecord_lite.detection.metrics.matching import Matching, match_sample
from tfrecord_lite.detection.metrics.objects import Objects, true_objects_of
from tfrecord_lite.detection.parse import parse_sample
from tfrecord_lite.detection.reading import SampleMaker
from tfrecord_lite.detection.samples import shallow_copy, size_of
from tfrecord_lite.errors import CorruptRecordError, DecodeError, argument
from tfrecord_lite.features.decoder import decode, decoder_for
from tfrecord_lite.features.images.placement import Size
from tfrecord_lite.features.images.search import FoundImages, Shape, find_images
from tfrecord_lite.features.values import BytesList, FeatureList
from tfrecord_lite.framing.blocks import Payloads
from tfrecord_lite.viz.class_labels import (
    Category,
    box_class,
    display_name,
    image_class,
    joined_classes,
)
from tfrecord_lite.viz.class_masks import ClassMask, MaskClass, deeplab_mask, find_masks
from tfrecord_lite.viz.keypoints import Keypoint, keypoints_of
from tfrecord_lite.viz.layout import NO_IMAGE_COLOUR, Caption, Tile, arrange_tiles, new_canvas
from tfrecord_lite.viz.pixels import PillowImage, rescaled, scale_to_side, tint, to_rgb

DEFAULT_MIN_SCORE = 0.5

# Rounding leaves many valid boxes slightly outside the image, and models often overshoot more.
_TRUTH_TOLERANCE, _PREDICTION_TOLERANCE = 0.01, 1
_DEFAULT_BLANK_SIZE, _MAX_BLANK_SIDE = (640, 480), 4096
_BOX_PREFIXES = (keys.TRUTH.prefix, keys.PREDICTIONS.prefix)

_MAX_MONTAGE_KEYS, _MAX_FRAMES_PER_KEY, _MAX_FRAMES_OF_ONLY_KEY = 6, 5, 12
_MIN_FRAME_SIDE, _MAX_FRAME_SIDE = 128, 384

# A payload, or the damage in its place, with the name of its file and its index there.
RawRecord: TypeAlias = tuple[bytes | CorruptRecordError, str, int]


@dataclass
class Box:
    """One box of a scene.

    Attributes:
        number: Its index among the record's true boxes, or among its predictions.
        edges: Normalised xmin, ymin, xmax and ymax, as stored.
        name: The category's name, or a longer text if the label map disagrees with the record.
        key: Its class as `stats` takes it.
    """

    number: int
    edges: tuple[float, ...]
    category: Category
    name: str
    key: ClassKey
    label: int | None = None
    score: float | None = None
    is_prediction: bool = False
    mask: Array | None = None
    keypoints: list[Keypoint] = field(default_factory=list)

    @property
    def edge_error(self) -> str:
        """What is wrong with the edges, or ""."""
        left, top, right, bottom = self.edges
        if not all(map(math.isfinite, self.edges)):
            return "not finite"
        if left > right or top > bottom:
            return "inverted"
        if left == right or top == bottom:
            return "empty"
        tolerance = _PREDICTION_TOLERANCE if self.is_prediction else _TRUTH_TOLERANCE
        return "out of range" if max(-left, -top, right - 1, bottom - 1) > tolerance else ""

    @property
    def has_error(self) -> bool:
        return bool(self.edge_error) or self.name != self.category.name

    @property
    def caption(self) -> str:
        score = "" if self.score is None else f" {self.score:.2f}"
        error = f" ({self.edge_error})" if self.edge_error else ""
        return self.name + score + error


@dataclass
class Scene:
    """One record, ready to draw.

    Attributes:
        image: The RGB image, which may have been decoded smaller than `size`.
        size: The stored width and height.
        max_side: The longest side at which it will be displayed, or None for its full size.
        classes: The classes of the whole image.
        class_mask: The mask that is drawn over the image.
        details: Lines of text for the gallery's enlarged view.
        problems: Why parts of it cannot be shown, under the codes that `check` gives them.
        is_detection: Whether it is a detection record, to which `check` applies.
        features: The decoded record, or None if it cannot be read.
        parsed: Its `Sample` as stored, with its faults, which is what `check` takes.
        sample: That sample, with the label map's classes and the image from a folder.
    """

    title: str = ""
    image: PillowImage | None = None
    size: Size | None = None
    max_side: int | None = None
    boxes: list[Box] = field(default_factory=list)
    classes: list[Category] = field(default_factory=list)
    class_mask: ClassMask | None = None
    details: list[str] = field(default_factory=list)
    problems: list[Finding] = field(default_factory=list)
    is_detection: bool = False
    path: str = ""
    index: int = 0
    features: Mapping[str, Any] | None = None
    parsed: Parsed | None = None
    sample: Sample | None = None

    @property
    def category(self) -> Category | None:
        return joined_classes(self.classes)

    @property
    def mask_classes(self) -> list[MaskClass]:
        """The classes in the mask, without the background."""
        classes = self.class_mask.classes if self.class_mask else []
        return [each for each in classes if each.is_tinted]

    @property
    def canvas_size(self) -> Size:
        """The size to draw at. Without an image, the stored size is unverified, so it is capped."""
        if self.image is not None:
            return self.size or self.image.size
        size = self.size or _DEFAULT_BLANK_SIZE
        return scale_to_side(size, min(max(size), _MAX_BLANK_SIDE))

    @cached_property
    def matching(self) -> Matching | None:
        """The matching that `evaluate` makes, with its classes named as the gallery shows them."""
        return self._match()

    def _match(self, truth: Objects | None = None) -> Matching | None:
        if self.sample is None or not self.boxes:
            return None
        if matching := match_sample(self.sample, truth=truth):
            matching.truth_classes = list(map(display_name, matching.truth_classes))
            matching.predicted_classes = list(map(display_name, matching.predicted_classes))
        return matching

    def add_problem(self, code: str, message: str) -> None:
        self.problems.append(Finding(code, ERROR, message))

    def visible_boxes(self, min_score: float) -> list[Box]:
        """The true boxes, and the predictions whose score is not below `min_score`."""
        # Scores are float32, in which 0.7 is a little less than Python's 0.7.
        threshold = np.float32(min_score)
        return [
            box
            for box in self.boxes
            if not (box.is_prediction and box.score is not None and box.score < threshold)
        ]


def match_all(scenes: Sequence[Scene]) -> Iterator[Scene]:
    """Each scene with its `matching` made, which is faster for many at once."""
    samples = [scene.sample for scene in scenes if scene.sample is not None]
    truths = iter(true_objects_of([(sample.truth, size_of(sample)) for sample in samples]))
    for scene in scenes:
        if scene.sample is not None:
            scene.matching = scene._match(next(truths))
        yield scene


@dataclass(frozen=True)
class SceneBuilder:
    """Makes scenes.

    Attributes:
        max_side: The longest side to be displayed, which can save decoding.
        decodes_images: False for scenes that are only counted. They have no image, and their boxes
            have no masks.
    """

    maker: SampleMaker
    image_key: str | None = None
    label_key: str | None = None
    shape: Shape | None = None
    max_side: int | None = None
    decodes_images: bool = True

    def from_record(self, record: RawRecord) -> Scene:
        content, path, index = record
        if isinstance(content, CorruptRecordError):
            return self.unreadable(damage_finding(content).problem, path, index)
        try:
            features = decode(content)
        except DecodeError as error:
            return self.unreadable(str(error), path, index)
        return self.from_features(features, path, index)

    def unreadable(self, why: str, path: str, index: int, code: str = "unreadable-record") -> Scene:
        problems = [Finding(code, ERROR, why)]
        return Scene(path=path, index=index, max_side=self.max_side, problems=problems)

    def from_records(self, records: Sequence[RawRecord]) -> Iterator[Scene]:
        """`from_record` of each. They are decoded together, up to the first that is unreadable."""
        payloads = [content for content, _, _ in records if isinstance(content, bytes)]
        rows: list[dict[str, Any]] = []
        if len(payloads) == len(records):
            with suppress(DecodeError):
                rows.extend(decoder_for(None).rows(Payloads.of(payloads)))
        for features, (_, path, index) in zip(rows, records, strict=False):
            yield self.from_features(features, path, index)
        yield from map(self.from_record, records[len(rows) :])

    def from_argument(self, sample: Sample | Mapping[str, Any]) -> Scene:
        """From what a user passed: a `Sample`, or a record read with or without a schema."""
        if isinstance(sample, Sample):
            return self._from_sample(sample)
        if not isinstance(sample, Mapping):
            raise TypeError(
                f"expected a detection.Sample or a record's dict, not {type(sample).__name__}. "
                "To draw several, use viz.grid."
            )
        features = {key: _undo_schema(value) for key, value in sample.items()}
        # The detection parser expects bytes under this key, but a schema may have decoded them.
        if isinstance(features.get(keys.ENCODED), np.ndarray):
            features["image"] = features.pop(keys.ENCODED)
        return self.from_features(features)

    def from_features(self, features: Mapping[str, Any], path: str = "", index: int = 0) -> Scene:
        """From a record as it is read without a schema."""
        stored, faults = parsed = parse_sample(features, self.maker.box_formats.of(path, features))
        sample = shallow_copy(stored)
        file_problems = []
        try:
            self.maker.completed(sample, path, index)
        except OSError as error:  # The image's file in the images folder could not be read.
            file_problems.append(Finding("image-undecodable", ERROR, str(error)))
        scene = self._build(sample, features, self.maker.label_map)
        scene.parsed = parsed
        scene.problems += file_problems
        scene.is_detection |= any(fault.code == "list-lengths" for fault in faults)
        for fault in faults:
            if fault.fatal and scene.is_detection:
                scene.add_problem(fault.code, f"{fault.key}: {fault.problem}")
        return scene

    def _from_sample(self, sample: Sample) -> Scene:
        features = dict(sample.features)
        if sample.encoded:
            features[keys.ENCODED] = [sample.encoded]
        if sample.width and sample.height:
            features[keys.WIDTH] = np.array([sample.width])
            features[keys.HEIGHT] = np.array([sample.height])
        scene = self._build(sample, features, self.maker.label_map or sample.label_map)
        if not sample.encoded:
            scene.problems = [each for each in scene.problems if each.code != "image-missing"]
        return scene

    def _build(
        self, sample: Sample, features: Mapping[str, Any], label_map: LabelMap | None
    ) -> Scene:
        scene = Scene(path=sample.path or "", index=sample.index or 0, max_side=self.max_side)
        scene.features, scene.sample = features, sample
        scene.title = sample.filename or sample.source_id or find_name(features, guess=True)
        if sample.width and sample.height:
            scene.size = sample.width, sample.height
        box_labels = map_for_labels_of(sample, label_map)
        for boxes, are_predictions in ((sample.truth, False), (sample.predictions, True)):
            if boxes is not None:
                masks = _decode_masks(scene, boxes) if self.decodes_images else None
                scene.boxes += _boxes(boxes, masks, box_labels, are_predictions)
        if self.label_key is not None or not scene.boxes:
            _, stored = find_classes(features, self.label_key, guess=True)
            scene.classes = [image_class(text, label, label_map) for text, label in stored]
        has_boxes = bool(scene.boxes) or any(key.startswith(_BOX_PREFIXES) for key in features)
        # Some writers leave out the box keys for an image without objects.
        has_no_objects = (
            keys.ENCODED in features
            and isinstance(sample.encoded, bytes)
            and not scene.classes
            and keys.CLASS_MASK not in features
        )
        scene.is_detection = has_boxes or has_no_objects
        try:
            found = self._find_images(sample, features, has_boxes)
        except DecodeError as error:
            scene.add_problem("image-missing", error.problem)
            found = []
        found, montage_masks = _separate_masks(scene, features, found, label_map)
        if self.decodes_images:
            if sum(len(images.frames) for images in found) > 1:
                _add_montage(scene, found, montage_masks)
            elif found:
                _add_image(scene, found[0])
        return scene

    def _find_images(
        self, sample: Sample, features: Mapping[str, Any], has_boxes: bool
    ) -> list[FoundImages]:
        sample_image = [FoundImages(keys.ENCODED, [sample.encoded])] if sample.encoded else []
        if self.image_key is None and (has_boxes or keys.ENCODED in features):
            if has_boxes and sample.format not in (None, "raw"):
                return sample_image
            # Masks are images too, but not the one that the boxes belong on.
            features = {
                key: value
                for key, value in features.items()
                if not key.startswith((*_BOX_PREFIXES, "image/segmentation/"))
                and not (has_boxes and "mask" in key)
            }
        found = find_images(features, self.image_key, self.shape)
        if has_boxes:
            # Boxes need exactly one image, and one whose shape is known.
            usable = [images for images in found if self.image_key or not images.is_guess]
            return [usable[0]._replace(frames=usable[0].frames[:1])] if usable else sample_image
        if not (found or sample_image or keys.ENCODED in features or keys.FILENAME in features):
            of_shape = " of that shape" if self.shape else ""
            raise DecodeError(f"no key holds an image{of_shape}")
        return found or sample_image


def _undo_schema(value: Any) -> Any:
    """A value in the form that it has without a schema, except that an array keeps its shape."""
    if value is None or isinstance(value, BytesList | FeatureList):
        return value
    items = [value] if isinstance(value, str | bytes) else value
    if isinstance(items, list | tuple) and items:
        if isinstance(items[0], str | bytes):
            return BytesList(item.encode() if isinstance(item, str) else item for item in items)
        if isinstance(items[0], np.ndarray):
            return FeatureList(map(_undo_schema, items))
    array = np.atleast_1d(value)
    return _undo_schema(array.ravel().tolist() or None) if array.dtype.kind in "OSU" else array


def _decode_masks(scene: Scene, boxes: Boxes) -> Array | None:
    try:
        return boxes.masks
    except DecodeError as error:
        scene.add_problem("mask-mismatch", error.problem)
        return None


def _boxes(
    boxes: Boxes, masks: Array | None, label_map: LabelMap | None, are_predictions: bool
) -> Iterator[Box]:
    # The user may have assigned lists or arrays of any type to the attributes.
    labels = None if boxes.labels is None else np.asarray(boxes.labels).tolist()
    for number, edges in enumerate(np.asarray(boxes.xyxyn).tolist()):
        label = None if labels is None else int(labels[number])
        text = "" if boxes.names is None else boxes.names[number]
        if text and label == UNKNOWN_LABEL:
            label = None
        category, name = box_class(text, label, label_map)
        yield Box(
            number,
            tuple(edges),
            category,
            name,
            key=class_key(text, label),
            label=label,
            score=None if boxes.scores is None else float(boxes.scores[number]),
            is_prediction=are_predictions,
            mask=masks[number] if masks is not None and masks.size else None,
            keypoints=keypoints_of(boxes, number, category.name, label_map),
        )


def _separate_masks(
    scene: Scene, features: Mapping[str, Any], found: list[FoundImages], label_map: LabelMap | None
) -> tuple[list[FoundImages], list[ClassMask]]:
    """Set the scene's class mask. Returns the images to show, and the masks among them."""
    try:
        scene.class_mask = deeplab_mask(features, label_map)
    except DecodeError as error:
        scene.add_problem("mask-mismatch", f"{keys.CLASS_MASK}: {error.problem}")
    masks = [] if keys.CLASS_MASK in features else find_masks(features, found, label_map)
    if not masks:
        return found, []
    mask_keys = [mask.key for mask in masks]
    pictures = [images for images in found if images.key not in mask_keys]
    if not pictures and found:  # A mask without an image is drawn over itself.
        masks = [mask for mask in masks if mask.key == found[0].key]
        pictures = found[:1]
    if sum(len(images.frames) for images in pictures) > 1:
        return found, masks
    scene.class_mask = masks[0]
    scene.details += [f"Another mask, which is not drawn: {mask.key}" for mask in masks[1:]]
    return pictures, []


def _add_image(scene: Scene, found: FoundImages) -> None:
    try:
        scene.image, scene.size = to_rgb(found.frames[0], scene.max_side)
    except DecodeError as error:
        scene.add_problem("image-undecodable", error.problem)
        return
    detail = f"{scene.size[0]} x {scene.size[1]} pixels"
    if found.key != keys.ENCODED:
        detail += f", under {found.key}"
    if found.is_guess:
        detail += f" (the shape is a guess; {argument('shape')} sets it)"
    scene.details.append(detail)


def _add_montage(scene: Scene, found: list[FoundImages], masks: list[ClassMask]) -> None:
    """Show several images as one: for each key, frames evenly spaced from first to last."""
    shown = found[:_MAX_MONTAGE_KEYS]
    max_frames = _MAX_FRAMES_PER_KEY if len(shown) > 1 else _MAX_FRAMES_OF_ONLY_KEY
    frames_per_key = min(max(len(images.frames) for images in shown), max_frames)
    names = [images.key.rpartition("/")[2] for images in shown]
    if len(set(names)) < len(names):
        names = [images.key for images in shown]
    tiles = []
    for images, name in zip(shown, names, strict=True):
        tiles += _montage_tiles(scene, images, name, frames_per_key)
        for mask in masks:
            if mask.key == images.key:
                tint(tiles[-1].image, mask.layer(tiles[-1].image.size))
    if len(found) > len(shown):
        scene.details.append(
            f"Keys left out: {len(found) - len(shown):,}. Choose one with {argument('image_key')}."
        )
    has_full_rows = len(tiles) == frames_per_key * len(shown)
    one_row_per_key = has_full_rows and len(shown) > 1 and frames_per_key > 1
    columns = frames_per_key if one_row_per_key else math.ceil(math.sqrt(len(tiles)))
    scene.image, scene.size = arrange_tiles(tiles, columns), None


def _montage_tiles(scene: Scene, images: FoundImages, name: str, max_frames: int) -> list[Tile]:
    total = len(images.frames)
    tiles = []
    for number in np.linspace(0, total - 1, min(max_frames, total)).round().astype(int).tolist():
        try:
            image, size = to_rgb(images.frames[number], _MAX_FRAME_SIDE)
        except DecodeError as error:
            scene.add_problem("image-undecodable", f"{images.key}[{number}]: {error}")
            image, size = new_canvas((1, 1), NO_IMAGE_COLOUR), (1, 1)
        side = min(max(*size, _MIN_FRAME_SIDE), _MAX_FRAME_SIDE)
        counter = f"[{number}]" if total > 1 else ""
        tiles.append(Tile(rescaled(image, scale_to_side(size, side)), Caption(name), counter))
    counts = f"{len(tiles)} of {total:,} images, " if total > 1 else ""
    scene.details.append(f"{images.key}: {counts}{size[0]} x {size[1]} pixels")
    return tiles
