from tfrecord_lite.features.encoding.packing import pack_inferred as pack_inferred  # REMOVE-ALIAS
