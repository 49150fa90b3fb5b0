"""The Object Detection API's pipeline configs, as far as they concern the data."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass, field

from tfrecord_lite.detection.pipeline_inputs import PipelineInput
from tfrecord_lite.detection.textproto import parse_text, read_text
from tfrecord_lite.detection.windows_paths import WindowsPath, with_forward_slashes
from tfrecord_lite.protos.pipeline_pb2 import DetectionModel, InputReader, PipelineConfig


@dataclass(frozen=True)
class Pipeline:
    """What the config leaves out is None. `eval` is the first of `evals`."""

    path: str
    num_classes: int | None
    train: PipelineInput | None
    evals: list[PipelineInput]
    _windows_paths: list[WindowsPath] = field(repr=False)

    @property
    def eval(self) -> PipelineInput | None:
        return self.evals[0] if self.evals else None


def load_pipeline(
    path: str | os.PathLike[str], root: str | os.PathLike[str] | None = None
) -> Pipeline:
    """Read a whole config, or a fragment. A syntax error is a `ValueError` with the line.

    Relative paths start at `root`. Without one they are tried from the working directory, as in
    TensorFlow, and then from the config's folder.
    """
    pipeline = parse_pipeline(path, root)
    if lone := [each for each in pipeline._windows_paths if each.is_lone]:
        worst = next((each for each in lone if each.misreading), lone[0])
        also = "" if "tab" in (worst.misreading or "") else r" (it would read \t as a tab)"
        warnings.warn(
            f"{pipeline.path}, {worst}{also}. They are read as separators here. "
            "Write forward slashes.",
            stacklevel=2,
        )
    return pipeline


def parse_pipeline(
    path: str | os.PathLike[str], root: str | os.PathLike[str] | None = None
) -> Pipeline:
    """`load_pipeline` without its warning."""
    name = os.fsdecode(path)
    text, windows_paths = with_forward_slashes(read_text(name))
    config = parse_text(text, PipelineConfig(), name, partly=True)
    # A fragment may be the inside of one of these blocks.
    if not config.HasField("model"):
        config.model.MergeFrom(parse_text(text, DetectionModel(), name, partly=True))
    if not config.HasField("train_input_reader") and not config.eval_input_reader:
        reader = parse_text(text, InputReader(), name, partly=True)
        parse_text(text, reader.tf_record_input_reader, name, partly=True)
        if reader.ByteSize():
            config.train_input_reader.CopyFrom(reader)
    stated = [model for _, model in config.model.ListFields() if model.HasField("num_classes")]
    if not (stated or config.HasField("train_input_reader") or config.eval_input_reader):
        raise ValueError(
            f"{name} is no pipeline config: it has no train_input_reader, eval_input_reader, "
            "input_path or model with num_classes"
        )

    roots = _roots(name, root)
    train = PipelineInput(config.train_input_reader, name, "train_input_reader", roots)
    return Pipeline(
        name,
        stated[0].num_classes if stated else None,
        train if config.HasField("train_input_reader") else None,
        [
            PipelineInput(each, name, "eval_input_reader", roots)
            for each in config.eval_input_reader
        ],
        windows_paths,
    )


def _roots(config: str, root: str | os.PathLike[str] | None) -> list[str]:
    folders = [os.curdir, os.path.dirname(config)] if root is None else [os.fsdecode(root)]
    absolute = (
        folder if "://" in folder else os.path.abspath(os.path.expanduser(folder))
        for folder in folders
    )
    return list(dict.fromkeys(absolute))
