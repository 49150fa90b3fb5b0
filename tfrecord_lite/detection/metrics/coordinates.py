"""Finding out whether predictions fit the truth far better in other coordinates."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection.metrics.inputs import Image
from tfrecord_lite.detection.metrics.objects import ASSUMED_SIZE, ious
from tfrecord_lite.errors import argument

# A mistake in the coordinates affects every image, so the first ones are enough.
_MAX_IMAGES, _MAX_BOXES = 200, 16
# By how much other coordinates must improve the fit: as a factor, and per true box.
_MIN_FACTOR, _MIN_GAIN = 1.3, 0.05
_EXACT_FIT = 0.9
# Two boxes suggest a scale if it gives them this IoU. Scales within 5% of each other agree.
_SUGGESTING_IOU, _SCALE_STEP = 0.7, 0.05
# A poor model puts a few boxes outside the image, but not more.
_MAX_OUTSIDE_FRACTION, _FEW_OUTSIDE = 0.25, 5

_TO_STORED = (
    "Convert the boxes back to the stored image: subtract any padding, then undo the scale."
)
_EXCHANGED = (
    "x and y are exchanged in the predictions or in the truth. TensorFlow's models give boxes as "
    "ymin, xmin, ymax, xmax. Exchange them in the results file, or in a copy of the predictions' "
    "records with `tfrecord-lite fix --swap-xy`. Score that copy against the unchanged truth, with "
    "{truth}."
)


class _Boxes(NamedTuple):
    """One image's first true boxes and its best predictions, as `xywh` in pixels."""

    true: Array
    predicted: Array
    size: Array


class _Pairs(NamedTuple):
    """One row for each true box and each prediction of its image. `box` numbers the true boxes."""

    true: Array
    predicted: Array
    size: Array
    box: Array

    @classmethod
    def of(cls, images: list[_Boxes]) -> _Pairs:
        repeats = np.concatenate([[len(each.predicted)] * len(each.true) for each in images])
        box = np.repeat(np.arange(len(repeats)), repeats)
        return cls(
            np.concatenate([each.true for each in images])[box],
            np.concatenate([np.tile(each.predicted, (len(each.true), 1)) for each in images]),
            np.concatenate([np.tile(each.size, (len(each.true), 2)) for each in images])[box],
            box,
        )

    def fit(self, true: Array, predicted: Array) -> float:
        """The sum over the true boxes of their best overlap: 0 up to an IoU of 0.5, and 1 at 1."""
        best = np.zeros(self.box[-1] + 1)
        np.maximum.at(best, self.box, 2 * ious(predicted, true) - 1)
        return float(best.sum())


class CoordinateCheck:
    """Keeps a bounded number of boxes. It ignores their classes, which may be wrong too."""

    def __init__(self) -> None:
        self._images: list[_Boxes] = []

    def add(self, image: Image) -> None:
        """The image's predictions must be without padding."""
        if len(self._images) >= _MAX_IMAGES:
            return
        record, truth, predictions, _ = image
        true = truth.xywh[~truth.is_crowd][:_MAX_BOXES]
        best = np.argsort(-predictions.scores, kind="stable")[: 2 * len(true)]
        if len(best):
            size = np.array(record.size or ASSUMED_SIZE, np.float64)
            self._images.append(_Boxes(true, predictions.xywh[best], size))

    def mistake(self) -> str:
        """What is wrong with the coordinates and how to correct it, or ""."""
        if not self._images:
            return ""
        pairs = _Pairs.of(self._images)
        boxes, stored = int(pairs.box[-1]) + 1, pairs.fit(pairs.true, pairs.predicted)

        def is_far_better(fit: float, other: float) -> bool:
            # The root is more than chance gains with few boxes.
            return fit > max(_MIN_FACTOR * other, other + max(_MIN_GAIN * boxes, math.sqrt(boxes)))

        if not is_far_better(boxes, stored):
            return ""
        fits = [(pairs.fit(pairs.true, read), cause) for read, cause in _other_readings(pairs)]
        # If all objects lie in one place, some scale moves even a poor model's boxes onto them.
        # It then does the same for the predictions of another image.
        half = len(self._images) // 2
        others = zip(self._images, self._images[half:] + self._images[:half], strict=True)
        mixed = _Pairs.of([one._replace(predicted=other.predicted) for one, other in others])
        for (true, how), (mixed_true, _) in zip(_resized(pairs), _resized(mixed), strict=True):
            scale = _common_scale(true, pairs.predicted, is_uniform="{y" not in how)
            fit = pairs.fit(true * scale, pairs.predicted)
            chance = mixed.fit(mixed_true * scale, mixed.predicted)
            if fit >= _EXACT_FIT * boxes or is_far_better(fit, chance):
                how = how.format(x=scale[0], y=scale[1])
                fits.append((fit, f"the predictions are for a resized input, {how}. {_TO_STORED}"))
        if is_far_better(best := max(fit for fit, _ in fits), stored):
            # Of explanations that are about as good, the earlier ones assume less.
            return next(cause for fit, cause in fits if fit >= 0.97 * best)
        outside = np.vstack([each.predicted[:, :2] >= each.size for each in self._images]).any(1)
        if outside.sum() > _MAX_OUTSIDE_FRACTION * outside.size + _FEW_OUTSIDE:
            return (
                f"{outside.mean():.0%} of the best predictions lie wholly outside the image, as "
                f"when they are for a resized input. {_TO_STORED}"
            )
        return ""


def _other_readings(pairs: _Pairs) -> Iterator[tuple[Array, str]]:
    """The predictions if their four numbers mean something else, and the message."""
    predicted, exchanged = pairs.predicted, [1, 0, 3, 2]
    start, extent = predicted[:, :2], predicted[:, 2:]
    message = _EXCHANGED.format(truth=argument("truth"))
    yield predicted[:, exchanged], message
    yield (predicted / pairs.size)[:, exchanged] * pairs.size, message
    yield (
        predicted * pairs.size / pairs.size[:, exchanged],
        "in the true boxes, x was divided by the image's height and y by its width. `tfrecord-lite "
        "fix --swap-divisors` corrects that.",
    )
    yield (
        np.hstack([start, extent - start]),
        "the predictions have xmax and ymax in place of the width and height. Subtract xmin and "
        "ymin from them.",
    )
    yield (
        np.hstack([start - extent / 2, extent]),
        "the predictions have the box's centre in place of its top left corner. Move them left by "
        "half their width, and up by half their height.",
    )


def _resized(pairs: _Pairs) -> Iterator[tuple[Array, str]]:
    """The true boxes in each usual kind of model input, but for its scale `x` and `y`."""
    true, size = pairs.true, pairs.size
    longer, shorter = size.max(axis=1, keepdims=True), size.min(axis=1, keepdims=True)
    padded = true + (longer - size) / 2 * [1, 1, 0, 0]
    yield true, "about {x:.3g} times the size of the stored image"
    yield true / size, "stretched to about {x:.0f}x{y:.0f} pixels"
    yield true / longer, "with a longer side of about {x:.0f} pixels"
    yield true / shorter, "with a shorter side of about {x:.0f} pixels"
    yield padded / longer, "padded on both sides to a square of about {x:.0f} pixels"
    # Records hold fractions of the input, which were read as fractions of the stored image.
    yield true / longer * size, "padded at the right or the bottom to a square"
    yield padded / longer * size, "padded on both sides to a square"


def _common_scale(true: Array, predicted: Array, *, is_uniform: bool) -> Array:
    """The factors for the four coordinates that bring the most true boxes onto a prediction."""
    with np.errstate(all="ignore"):
        ends = predicted[:, :2] + predicted[:, 2:], true[:, :2] + true[:, 2:]
        if is_uniform:
            ends = ends[0].sum(axis=1, keepdims=True), ends[1].sum(axis=1, keepdims=True)
        scales = np.tile(ends[0] / ends[1], 4 if is_uniform else 2)
        scales = scales[(ious(predicted, true * scales) >= _SUGGESTING_IOU) & (scales > 0).all(1)]
    if not len(scales):
        return np.ones(4)
    steps = np.log(scales) / _SCALE_STEP
    values, counts = np.unique(steps.round(), axis=0, return_counts=True)
    return np.asarray(np.median(scales[(abs(steps - values[counts.argmax()]) <= 1).all(1)], axis=0))
