"""Pictures of records: boxes, masks and keypoints drawn on one sample, or on a sheet of many."""

from tfrecord_lite.viz.drawing import draw, grid

__all__ = ["draw", "grid"]
