# REMOVE-ALIAS: this whole file.
from tfrecord_lite.features.image_headers import image_header as image_header
from tfrecord_lite.features.image_search import is_base64 as is_base64
