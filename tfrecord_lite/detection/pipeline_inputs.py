"""One input reader of a pipeline config: its files, its label map, and reading as it says."""

from __future__ import annotations

import hashlib
import math
import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, Literal, TypeVar

from tfrecord_lite._arguments import check_int
from tfrecord_lite.datasets.order.mixing import mix
from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.reading import SampleMaker, records_in
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import find_files

Found = TypeVar("Found")

# What the Object Detection API's sample configs leave to be filled in.
_PLACEHOLDER = re.compile(r"PATH_TO_BE_CONFIGURED|\$\{\w*\}")


class PipelineInput:
    """`train_input_reader` or an `eval_input_reader`. Its paths are looked up only on use.

    `shuffle`, `num_readers` and `shuffle_buffer_size` are the config's or TensorFlow's defaults.
    `weights` has one weight for each `input_path`, or is None.
    """

    def __init__(self, message: Any, config: str, field: str, roots: list[str]) -> None:
        self.shuffle: bool = message.shuffle
        self.num_readers: int = message.num_readers
        self.shuffle_buffer_size: int = message.shuffle_buffer_size
        self.weights: list[float] | None = list(message.sample_from_datasets_weights) or None
        self._entries: list[str] = list(message.tf_record_input_reader.input_path)
        self._label_map_path: str = message.label_map_path
        self._step: int = max(message.sample_1_of_n_examples, 1)
        self._config, self._field, self._roots = config, field, roots

    @property
    def files(self) -> list[str]:
        """The record files. An `input_path` that matches none is a `FileNotFoundError`."""
        return [file.name for files in self._files_by_entry() for file in files]

    @cached_property
    def label_map(self) -> LabelMap | None:
        """None if the config names none."""
        path = self._label_map_path
        return self._look_up("label_map_path", path, LabelMap.load) if path else None

    def read(
        self,
        seed: int = 0,
        *,
        epoch: int = 0,
        until: Literal["all", "first"] = "all",
        **options: Any,
    ) -> Iterator[Sample]:
        """One pass over the samples, shuffled and weighted as the config says.

        `until` is as in `mix`, and the other options as in `read_records`.
        """
        by_entry, maker = self._files_by_entry(), SampleMaker(self.label_map)
        seed, epoch = check_int("seed", seed), check_int("epoch", epoch, 0)

        def stream(files: list[RecordFile], share: float, seed: int) -> Iterator[Any]:
            readers = max(math.ceil(self.num_readers * share), 1)
            buffer = max(self.shuffle_buffer_size, 1)
            shuffle = Shuffle(seed, epoch=epoch, readers=readers, buffer_records=buffer)
            reading = RecordReader(files, shuffle=shuffle if self.shuffle else None, **options)
            return records_in(reading.blocks())

        if self.weights is None:
            records = stream([file for files in by_entry for file in files], 1, seed)
        else:
            self._check_weights()
            streams = [
                stream(files, weight / sum(self.weights), _seed_from(seed, number))
                for number, (files, weight) in enumerate(zip(by_entry, self.weights, strict=True))
            ]
            records = mix(streams, self.weights, seed=_seed_from(seed, "mix", epoch), until=until)
        return (maker.from_payload(*record) for record in islice(records, 0, None, self._step))

    def __repr__(self) -> str:
        return f"<{self._field}: {self._entries!r}>"

    def _check_weights(self) -> None:
        weights = self.weights
        where = f"{self._config}: {self._field}'s sample_from_datasets_weights"
        if weights and len(weights) != len(self._entries):
            raise ValueError(
                f"{where} needs one weight for each input_path, and has {len(weights)} for "
                f"{len(self._entries)}. A glob counts as one path."
            )
        if weights and not (min(weights) >= 0 and 0 < sum(weights) < math.inf):
            raise ValueError(f"{where} must be finite, not negative and not all 0: {weights}")

    def _files_by_entry(self) -> list[list[RecordFile]]:
        return [self._files_of(entry) for entry in self._entries or [""]]

    def _files_of(self, entry: str) -> list[RecordFile]:
        if not entry:
            raise FileNotFoundError(
                f"{self._config}: {self._field} names no file. It needs "
                'tf_record_input_reader { input_path: "..." }'
            )
        return self._look_up("input_path", entry, find_files)

    def _look_up(self, key: str, path: str, load: Callable[[str], Found]) -> Found:
        where = f"{self._config}: {self._field}'s {key} {path!r}"
        is_relative = "://" not in path and not os.path.isabs(path) and not path.startswith("~")
        candidates = [os.path.join(root, path) for root in self._roots] if is_relative else [path]
        placeholder = _PLACEHOLDER.search(path)
        reason = ""
        # No request goes to a bucket whose name is yet to be filled in.
        for candidate in [] if placeholder and "://" in path else candidates:
            try:
                return load(candidate)
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
                # The core's errors go on to say what would match.
                advice = str(error).partition(". ")[2] if error.errno is None else ""
                reason = reason or advice
        if placeholder:
            raise FileNotFoundError(f"{where} still holds the placeholder {placeholder[0]}")
        searched = f" in {' or '.join(self._roots)}" if is_relative else ""
        raise FileNotFoundError(f"{where} matches no file{searched}{'. ' * bool(reason)}{reason}")


def _seed_from(*parts: object) -> int:
    """Seeds that merely differed by one would repeat each other's orders."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "big")
