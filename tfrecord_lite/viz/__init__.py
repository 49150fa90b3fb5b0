"""Drawing records with their boxes, masks and keypoints: singly, on a sheet, or in a gallery."""

from tfrecord_lite.viz.drawing import draw
from tfrecord_lite.viz.picking import ViewResult
from tfrecord_lite.viz.server import GalleryServer, serve
from tfrecord_lite.viz.sheet import grid
from tfrecord_lite.viz.viewing import view

__all__ = ["GalleryServer", "ViewResult", "draw", "grid", "serve", "view"]
