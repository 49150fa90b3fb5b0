from tfrecord_lite.storage.atomic import hidden_beside as hidden_beside  # REMOVE-ALIAS
