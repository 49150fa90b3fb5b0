r"""The Object Detection API's pipeline configs, as far as they concern the data.

To protobuf, "Datasets\train.record" holds a tab, and "C:\Users" is a syntax error. Nobody means
that, so backslashes in strings are replaced with forward slashes before the text is parsed.
"""

from __future__ import annotations

import hashlib
import math
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import Literal, NamedTuple, TypeVar

from tfrecord_lite._arguments import check_int
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.datasets.order.mixing import mix
from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.reading import SampleMaker
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.detection.textproto import MAX_TEXT_BYTES, parse_text
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.protos.pipeline_pb2 import DetectionModel, InputReader, PipelineConfig
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.folders import NoRecordFilesError
from tfrecord_lite.storage.paths import name_of, read_text, resolve_path
from tfrecord_lite.storage.sources import find_files
from tfrecord_lite.storage.urls import StorageOptions, is_url

_Loaded = TypeVar("_Loaded")

# What the Object Detection API's sample configs leave to be filled in.
_PLACEHOLDER = re.compile(r"PATH_TO_BE_CONFIGURED|\$\{\w*\}")
# A comment, a string, or a string that ends in a backslash, which escapes its closing quote.
_TOKEN = re.compile(r"""#.*|(["'])(?:(?!\1)[^\\\n]|\\.)*\1|(["']).*\2|["'].*""")
# Protobuf's own printer writes escaped quotes, UTF-8 in octal, and doubled backslashes.
_BACKSLASH = re.compile(r"""(?P<escape>\\["']|\\3[0-7]{2}(?:\\2[0-7]{2})+)|\\\\|(?P<single>\\)""")
# What TensorFlow does with a single backslash, by the character that follows it.
_MISREADINGS = {
    "t": r"would read \t as a tab",
    "n": r"would read \n as a line break",
    **{letter: rf"would read \{letter} as a control character" for letter in "abfrv"},
    **{start: rf"would refuse or misread \{start}" for start in "uUxN01234567"},
    "": "would not find the end of the string",
}


class WindowsPath(NamedTuple):
    """A string with backslashes. `has_single` is true if one of them is not doubled."""

    line: int
    written: str
    has_single: bool
    misreading: str | None

    def __str__(self) -> str:
        effect = self.misreading or "takes them for separators on Windows only"
        return f"line {self.line}: {self.written[:200]} has backslashes, and TensorFlow {effect}"


class UnmatchedPathError(FileNotFoundError):
    """A path in a config matches no file. `problem` is the message without the config's name."""

    def __init__(self, problem: str, *, config: str = "") -> None:
        super().__init__(f"{config}: {problem}" if config else problem)
        self.problem = problem


class PipelineInput:
    """A config's `train_input_reader`, or one `eval_input_reader`.

    Get it from `load_pipeline`: users do not construct it. Its paths are looked up on first use.

    Attributes:
        shuffle, num_readers, shuffle_buffer_size: The config's values, or TensorFlow's defaults.
        weights: One weight per `input_path`, or None.
    """

    def __init__(
        self,
        message: InputReader,
        config: str,
        field: str,
        roots: list[str],
        *,
        storage_options: StorageOptions = None,
    ) -> None:
        self.shuffle: bool = message.shuffle
        self.num_readers: int = message.num_readers
        self.shuffle_buffer_size: int = message.shuffle_buffer_size
        # TensorFlow's defaults mix sorted data badly, so only limits that the config states apply.
        self._limits = Shuffle(0)
        if message.HasField("num_readers"):
            self._limits = replace(self._limits, readers=max(message.num_readers, 1))
        if message.HasField("shuffle_buffer_size"):
            self._limits = replace(self._limits, buffer_records=max(message.shuffle_buffer_size, 1))
        self.weights: list[float] | None = list(message.sample_from_datasets_weights) or None
        self._entries: list[str] = list(message.tf_record_input_reader.input_path)
        # Without any path, looking up an empty one gives the error.
        self._input_paths = self._entries or [""]
        self._label_map_path: str = message.label_map_path
        self._step: int = max(message.sample_1_of_n_examples, 1)
        self._config, self._field, self._roots = config, field, roots
        self._storage_options = storage_options

    @property
    def files(self) -> list[str]:
        """The names of the record files.

        Raises:
            FileNotFoundError: An `input_path` matches no file.
        """
        return [file.name for path in self._input_paths for file in self._files_for(path)]

    @cached_property
    def label_map(self) -> LabelMap | None:
        """The label map, or None if the config names none.

        Raises:
            FileNotFoundError: `label_map_path` matches no file.
        """
        load = partial(LabelMap.load, storage_options=self._storage_options)
        path = self._label_map_path
        return self._look_up("label_map_path", path, load) if path else None

    def read(
        self,
        seed: int = 0,
        *,
        epoch: int = 0,
        until: Literal["all", "first"] | None = None,
        compression: Compression = "auto",
        on_corrupt: OnCorrupt = "raise",
        max_record_bytes: int = MAX_RECORD_BYTES,
        shard: tuple[int, int] | None = None,
    ) -> Iterator[Sample]:
        """Make one pass over the samples, shuffled and weighted as the config says.

        Args:
            seed, epoch: See `Shuffle`. The same pair gives the same order.
            until: See `mix`. It is required if the config has weights.
            compression, on_corrupt, max_record_bytes, shard: See `tfrecord_lite.read_records`.

        Yields:
            One `Sample` per record, read with the config's label map.

        Raises:
            FileNotFoundError: A path in the config matches no file.
            ValueError: The weights do not match the paths.
        """
        files_by_path = [self._files_for(path) for path in self._input_paths]
        all_files = [file for files in files_by_path for file in files]
        maker = SampleMaker(self.label_map, files=all_files)
        seed, epoch = check_int("seed", seed), check_int("epoch", epoch, 0)
        options = ReadOptions(compression, on_corrupt, max_record_bytes, shard=shard)

        def stream(
            files: list[RecordFile], fraction: float, seed: int
        ) -> Iterator[tuple[bytes, str, int]]:
            shuffle = replace(
                self._limits,
                seed=seed,
                epoch=epoch,
                readers=max(math.ceil(self._limits.readers * fraction), 1),
                buffer_bytes=max(math.ceil(self._limits.buffer_bytes * fraction), 1),
            )
            ordered = replace(options, shuffle=shuffle) if self.shuffle else options
            return RecordReader(files, ordered).records()

        if self.weights is None:
            records = stream(all_files, 1, seed)
        elif problem := self._weights_problem():
            raise ValueError(f"{self._config}: {problem}")
        else:
            total = sum(self.weights)
            streams = [
                stream(files, self.weights[number] / total, _derive_seed(seed, number))
                for number, files in enumerate(files_by_path)
            ]
            records = mix(streams, self.weights, seed=_derive_seed(seed, "mix", epoch), until=until)
        return (maker.from_payload(*record) for record in islice(records, 0, None, self._step))

    def __repr__(self) -> str:
        return f"<{self._field}: {self._entries!r}>"

    def _files_for(self, input_path: str) -> list[RecordFile]:
        """The files that one of `_input_paths` matches, or else an `UnmatchedPathError`."""
        if not input_path:
            raise UnmatchedPathError(
                f"{self._field} names no file. It needs "
                'tf_record_input_reader { input_path: "..." }',
                config=self._config,
            )
        return self._look_up(
            "input_path", input_path, lambda path: find_files(path, self._storage_options)
        )

    def _weights_problem(self) -> str | None:
        """What is wrong with `sample_from_datasets_weights`, if anything."""
        weights, name = self.weights, f"{self._field}'s sample_from_datasets_weights"
        if weights and len(weights) != len(self._entries):
            return (
                f"{name} needs one weight per input_path, and has {len(weights)} for "
                f"{len(self._entries)}. A glob counts as one path."
            )
        if weights and not (min(weights) >= 0 and 0 < sum(weights) < math.inf):
            return f"{name} must be finite, not negative and not all 0: {weights}"
        return None

    def _look_up(self, key: str, path: str, load: Callable[[str], _Loaded]) -> _Loaded:
        """Load `path`, which is the value of `key`, from the first root that has it."""
        is_relative = "://" not in path and not os.path.isabs(path) and not path.startswith("~")
        candidates = [_joined(root, path) for root in (self._roots if is_relative else [""])]
        placeholder = _PLACEHOLDER.search(path)
        if placeholder and "://" in path:
            # Send no request to a bucket whose name has not been filled in.
            candidates = []
        advice = ""
        for candidate in candidates:
            try:
                return load(candidate)
            except NoRecordFilesError as error:
                advice = advice or error.advice
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                continue
        problem = f"{self._field}'s {key} {path!r} "
        if placeholder:
            problem += f"still holds the placeholder {placeholder[0]}"
        else:
            problem += "matches no file"
            problem += f" in {' or '.join(self._roots)}" if is_relative else ""
            problem += f". {advice}" if advice else ""
        raise UnmatchedPathError(problem, config=self._config)


@dataclass(frozen=True)
class Pipeline:
    """What a pipeline config says about the data.

    Get it from `load_pipeline`: users do not construct it.

    Attributes:
        path: The config file.
        num_classes: The model's number of classes, or None.
        train: The training input, or None.
        evals: The evaluation inputs.
    """

    path: str
    num_classes: int | None
    train: PipelineInput | None
    evals: list[PipelineInput]
    _windows_paths: list[WindowsPath] = field(repr=False)

    @property
    def eval(self) -> PipelineInput | None:
        """The first evaluation input, or None."""
        return self.evals[0] if self.evals else None


def load_pipeline(
    path: str | os.PathLike[str],
    root: str | os.PathLike[str] | None = None,
    *,
    storage_options: StorageOptions = None,
) -> Pipeline:
    """Read a pipeline config, or a fragment of one.

    Args:
        path: A path or URL.
        root: The folder where relative paths start. By default they are tried from the working
            directory, as in TensorFlow, and then from the config's folder.
        storage_options: For the config and every URL in it. See `tfrecord_lite.read_records`.

    Returns:
        The config's inputs and number of classes.

    Raises:
        ValueError: The file is not a config, or has a syntax error. The message gives the line.

    Example:
        pipeline = detection.load_pipeline("pipeline.config")
        samples = pipeline.train.read(seed=0)
    """
    pipeline = parse_pipeline(path, root, storage_options)
    if risky := [each for each in pipeline._windows_paths if each.has_single]:
        worst = next((each for each in risky if each.misreading), risky[0])
        also = "" if worst.misreading == _MISREADINGS["t"] else r" (it would read \t as a tab)"
        warn_caller(
            f"{pipeline.path}, {worst}{also}. They are read as separators here. "
            "Write forward slashes."
        )
    return pipeline


def parse_pipeline(
    path: str | os.PathLike[str],
    root: str | os.PathLike[str] | None = None,
    storage_options: StorageOptions = None,
) -> Pipeline:
    """`load_pipeline` without its warning."""
    resolved = resolve_path(path, storage_options)
    name = name_of(resolved)
    text, backslashed = _with_forward_slashes(read_text(resolved, limit=MAX_TEXT_BYTES))
    config = parse_text(text, PipelineConfig(), name, skip_unknown=True)
    # A fragment may be the inside of one of these blocks.
    if not config.HasField("model"):
        config.model.MergeFrom(parse_text(text, DetectionModel(), name, skip_unknown=True))
    if not config.HasField("train_input_reader") and not config.eval_input_reader:
        reader = parse_text(text, InputReader(), name, skip_unknown=True)
        parse_text(text, reader.tf_record_input_reader, name, skip_unknown=True)
        if reader.ByteSize():
            config.train_input_reader.CopyFrom(reader)
    models = [model for _, model in config.model.ListFields() if model.HasField("num_classes")]
    has_train = config.HasField("train_input_reader")
    if not (models or has_train or config.eval_input_reader):
        raise ValueError(
            f"{name} is not a pipeline config: it has no train_input_reader, eval_input_reader, "
            "input_path or model with num_classes"
        )

    folders = [os.curdir, os.path.dirname(name)] if root is None else [os.fsdecode(root)]
    absolute = (f if is_url(f) else os.path.abspath(os.path.expanduser(f)) for f in folders)
    roots = list(dict.fromkeys(absolute))

    def make_input(message: InputReader, field: str) -> PipelineInput:
        return PipelineInput(message, name, field, roots, storage_options=storage_options)

    return Pipeline(
        name,
        models[0].num_classes if models else None,
        make_input(config.train_input_reader, "train_input_reader") if has_train else None,
        [make_input(each, "eval_input_reader") for each in config.eval_input_reader],
        backslashed,
    )


def _joined(root: str, path: str) -> str:
    """A config's `path` from `root`, with forward slashes in a URL and the system's otherwise."""
    joined = posixpath.join(root, path) if is_url(root) else os.path.join(root, path)
    return joined if "://" in joined else joined.replace("/", os.sep)


def _derive_seed(*parts: object) -> int:
    """A hash, since seeds that differed only by one would repeat each other's orders."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "big")


def _with_forward_slashes(text: str) -> tuple[str, list[WindowsPath]]:
    """The text to parse, and the strings that were changed in it."""
    found = []

    def rewrite(token: re.Match[str]) -> str:
        quote = token[1] or token[2]
        if not quote:
            return token[0]
        content = token[0][1:-1]
        slashes = [each for each in _BACKSLASH.finditer(content) if not each["escape"]]
        if not slashes:
            return token[0]
        following = [content[each.end() : each.end() + 1] for each in slashes if each["single"]]
        misreading = next(filter(None, map(_MISREADINGS.get, following)), None)
        found.append(WindowsPath(number, token[0], bool(following), misreading))
        # Among single backslashes, a leading pair starts a network path.
        start = "/" if following and content.startswith("\\\\") else ""
        return quote + start + _BACKSLASH.sub(lambda each: each["escape"] or "/", content) + quote

    lines = []
    for number, line in enumerate(text.split("\n"), 1):  # noqa: B007
        lines.append(_TOKEN.sub(rewrite, line) if "\\" in line else line)
    return "\n".join(lines), found
