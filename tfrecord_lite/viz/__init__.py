"""Drawing records with their boxes, masks and keypoints: singly, on a sheet, or in a gallery."""

from tfrecord_lite.viz.contact_sheet import grid
from tfrecord_lite.viz.drawing import draw
from tfrecord_lite.viz.gallery.server import GalleryServer, serve
from tfrecord_lite.viz.outputs import view
from tfrecord_lite.viz.shown_records import ViewResult

__all__ = ["GalleryServer", "ViewResult", "draw", "grid", "serve", "view"]
