from tfrecord_lite.storage.split_names import TRAIN, split_names

__all__ = ["TRAIN", "split_names"]
