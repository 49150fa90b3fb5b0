# REMOVE-ALIAS: this whole file.
from tfrecord_lite.features.image_headers import ImageHeader as ImageHeader
from tfrecord_lite.features.image_headers import image_header as image_header
from tfrecord_lite.features.image_search import _are_plausible_floats
from tfrecord_lite.features.image_search import is_base64 as is_base64
from tfrecord_lite.features.text import utf32_text as utf32_text

are_plausible_floats = _are_plausible_floats
