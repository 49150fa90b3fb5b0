"""From a sample, or the features of any record, to a scene. Bad data gives problems, not errors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrecord_lite.detection import Boxes, LabelMap, Sample, keys
from tfrecord_lite.detection.parse import parse_sample
from tfrecord_lite.detection.reading import UNKNOWN_LABEL, SampleMaker
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.images import decode_image
from tfrecord_lite.viz.montage import montage
from tfrecord_lite.viz.naming import box_class, record_class, record_title
from tfrecord_lite.viz.pixels import picture_of
from tfrecord_lite.viz.scenes import Mark, Problem, Scene
from tfrecord_lite.viz.searching import Found, Shape, find_pictures

_BOX_PREFIXES = (keys.TRUTH.prefix, keys.PREDICTIONS.prefix)
_SEGMENTATION = "image/segmentation/class/encoded"
_UNLABELLED, _HIDDEN = 0, 1


@dataclass(frozen=True)
class Stage:
    """Makes scenes. `side` is the most that a picture will be shown at, which saves decoding."""

    maker: SampleMaker
    image_key: str | None = None
    label_key: str | None = None
    shape: Shape | None = None
    side: int | None = None

    def of_features(self, features: Mapping[str, Any], path: str = "", index: int = 0) -> Scene:
        sample, faults = parse_sample(features)
        unopened = []
        try:
            self.maker.completed(sample, path, index)
        except OSError as error:  # Its last step opens a file in the folder of pictures.
            unopened.append(Problem("image-undecodable", str(error)))
        scene = self._scene(sample, features, self.maker.label_map)
        scene.problems += unopened
        if scene.is_detection or any(fault.code == "list-lengths" for fault in faults):
            scene.is_detection = True
            fatal = [fault for fault in faults if fault.fatal]
            scene.problems += [Problem(f.code, f"{f.key}: {f.problem}") for f in fatal]
        return scene

    def of_sample(self, sample: Sample) -> Scene:
        features = dict(sample.features)
        if sample.encoded:
            features[keys.ENCODED] = [sample.encoded]
        if sample.width and sample.height:
            features |= {
                keys.WIDTH: np.array([sample.width]),
                keys.HEIGHT: np.array([sample.height]),
            }
        scene = self._scene(sample, features, self.maker.label_map or sample.label_map)
        if not sample.encoded:
            scene.problems = [each for each in scene.problems if each.code != "image-missing"]
        return scene

    def _scene(self, sample: Sample, features: Mapping[str, Any], names: LabelMap | None) -> Scene:
        scene = Scene(path=sample.path or "", index=sample.index or 0)
        scene.title = sample.filename or sample.source_id or record_title(features)
        if sample.width and sample.height:
            scene.size = sample.width, sample.height
        scene.marks += _marks(sample.truth, names, scene, are_predictions=False)
        if sample.predictions is not None:
            scene.marks += _marks(sample.predictions, names, scene, are_predictions=True)
        if self.label_key is not None or not scene.marks:
            scene.category = record_class(features, self.label_key, names)
        has_boxes = bool(scene.marks) or any(key.startswith(_BOX_PREFIXES) for key in features)
        # Some writers give a picture without objects no box keys at all.
        is_bare = keys.ENCODED in features and not scene.category and _SEGMENTATION not in features
        scene.is_detection = has_boxes or (is_bare and isinstance(sample.encoded, bytes))
        try:
            found = self._pictures(sample, features, has_boxes)
        except DecodeError as error:
            scene.problems.append(Problem("image-missing", error.args[0]))
        else:
            self._show(found, scene)
        _add_segmentation(features.get(_SEGMENTATION), scene)
        return scene

    def _pictures(
        self, sample: Sample, features: Mapping[str, Any], has_boxes: bool
    ) -> list[Found]:
        own = [Found(keys.ENCODED, [sample.encoded], 0)] if sample.encoded else []
        if self.image_key is None and (has_boxes or keys.ENCODED in features):
            if has_boxes and sample.format not in (None, "raw"):
                return own
            # A mask is a picture too, but not the one that the boxes belong on.
            features = {
                key: value
                for key, value in features.items()
                if not key.startswith((*_BOX_PREFIXES, "image/segmentation/"))
                and not (has_boxes and "mask" in key)
            }
        found = find_pictures(features, self.image_key, self.shape)
        if has_boxes:
            sure = [each for each in found if self.image_key or not each.is_guess]
            return [each._replace(frames=each.frames[:1]) for each in sure[:1]] or own
        if not (found or own or keys.ENCODED in features or keys.FILENAME in features):
            fit = " of that shape" if self.shape else ""
            raise DecodeError(f"no key holds a picture{fit}")
        return found or own

    def _show(self, found: list[Found], scene: Scene) -> None:
        if not found:
            return
        if len(found) > 1 or len(found[0].frames) > 1:
            montage(found, scene)
            return
        key, (stored,), _ = found[0]
        try:
            scene.picture, scene.size = picture_of(stored, self.side)
        except DecodeError as error:
            scene.problems.append(Problem("image-undecodable", error.args[0]))
            return
        guess = " (the shape is a guess; --shape sets it)" * found[0].is_guess
        where = "" if key == keys.ENCODED else f", under {key}"
        scene.about.append(f"{scene.size[0]} x {scene.size[1]} pixels{where}{guess}")


def _marks(
    boxes: Boxes, label_map: LabelMap | None, scene: Scene, *, are_predictions: bool
) -> Iterator[Mark]:
    try:
        masks = boxes.masks
    except DecodeError as error:
        masks = None
        scene.problems.append(Problem("mask-mismatch", error.args[0]))
    for number, edges in enumerate(np.asarray(boxes.xyxyn).tolist()):
        label = None if boxes.labels is None else int(boxes.labels[number])
        text = "" if boxes.names is None else boxes.names[number]
        label = None if text and label == UNKNOWN_LABEL else label
        yield Mark(
            number,
            tuple(edges),
            *box_class(label, text, label_map),
            label=label,
            score=None if boxes.scores is None else float(boxes.scores[number]),
            is_prediction=are_predictions,
            mask=masks[number] if masks is not None and masks.size else None,
            keypoints=_keypoints(boxes, number),
        )


def _keypoints(boxes: Boxes, number: int) -> list[tuple[float, float, bool]]:
    if boxes.keypoints is None:
        return []
    points = np.asarray(boxes.keypoints[number]).tolist()
    states = [None] * len(points) if boxes.visibility is None else list(boxes.visibility[number])
    return [
        (x, y, bool(state != _HIDDEN))
        for (x, y), state in zip(points, states, strict=True)
        if state != _UNLABELLED and math.isfinite(x) and math.isfinite(y)
    ]


def _add_segmentation(stored: Any, scene: Scene) -> None:
    if isinstance(stored, list) and stored and isinstance(stored[0], bytes) and stored[0]:
        try:
            scene.segmentation = np.atleast_3d(decode_image(stored[0], None))[..., 0]
        except DecodeError as error:
            scene.problems.append(Problem("mask-mismatch", f"{_SEGMENTATION}: {error.args[0]}"))
