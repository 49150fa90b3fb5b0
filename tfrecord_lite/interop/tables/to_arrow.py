from tfrecord_lite.interop.arrow.arrays import pyarrow as pyarrow  # REMOVE-ALIAS
