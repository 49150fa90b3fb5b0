from tfrecord_lite.interop.table_inputs import MAX_ROWS as MAX_ROWS  # REMOVE-ALIAS
