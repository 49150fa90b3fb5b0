from tfrecord_lite.interop.arrow.typed_columns import TypedColumns

TypedLayout = TypedColumns  # REMOVE-ALIAS
