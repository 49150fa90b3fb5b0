from google.protobuf.internal import containers as _containers
from google.protobuf.internal import python_message as _python_message
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DetectionModel(_message.Message):
    __slots__ = ["center_net", "faster_rcnn", "ssd"]
    class Architecture(_message.Message):
        __slots__ = ["num_classes"]
        Extensions: _python_message._ExtensionDict
        NUM_CLASSES_FIELD_NUMBER: _ClassVar[int]
        num_classes: int
        def __init__(self, num_classes: _Optional[int] = ...) -> None: ...
    CENTER_NET_FIELD_NUMBER: _ClassVar[int]
    Extensions: _python_message._ExtensionDict
    FASTER_RCNN_FIELD_NUMBER: _ClassVar[int]
    SSD_FIELD_NUMBER: _ClassVar[int]
    center_net: DetectionModel.Architecture
    faster_rcnn: DetectionModel.Architecture
    ssd: DetectionModel.Architecture
    def __init__(self, faster_rcnn: _Optional[_Union[DetectionModel.Architecture, _Mapping]] = ..., ssd: _Optional[_Union[DetectionModel.Architecture, _Mapping]] = ..., center_net: _Optional[_Union[DetectionModel.Architecture, _Mapping]] = ...) -> None: ...

class InputReader(_message.Message):
    __slots__ = ["label_map_path", "num_readers", "sample_1_of_n_examples", "sample_from_datasets_weights", "shuffle", "shuffle_buffer_size", "tf_record_input_reader"]
    class Paths(_message.Message):
        __slots__ = ["input_path"]
        Extensions: _python_message._ExtensionDict
        INPUT_PATH_FIELD_NUMBER: _ClassVar[int]
        input_path: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, input_path: _Optional[_Iterable[str]] = ...) -> None: ...
    Extensions: _python_message._ExtensionDict
    LABEL_MAP_PATH_FIELD_NUMBER: _ClassVar[int]
    NUM_READERS_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_1_OF_N_EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FROM_DATASETS_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_BUFFER_SIZE_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    TF_RECORD_INPUT_READER_FIELD_NUMBER: _ClassVar[int]
    label_map_path: str
    num_readers: int
    sample_1_of_n_examples: int
    sample_from_datasets_weights: _containers.RepeatedScalarFieldContainer[float]
    shuffle: bool
    shuffle_buffer_size: int
    tf_record_input_reader: InputReader.Paths
    def __init__(self, label_map_path: _Optional[str] = ..., shuffle: bool = ..., num_readers: _Optional[int] = ..., tf_record_input_reader: _Optional[_Union[InputReader.Paths, _Mapping]] = ..., shuffle_buffer_size: _Optional[int] = ..., sample_1_of_n_examples: _Optional[int] = ..., sample_from_datasets_weights: _Optional[_Iterable[float]] = ...) -> None: ...

class PipelineConfig(_message.Message):
    __slots__ = ["eval_input_reader", "model", "train_input_reader"]
    EVAL_INPUT_READER_FIELD_NUMBER: _ClassVar[int]
    Extensions: _python_message._ExtensionDict
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TRAIN_INPUT_READER_FIELD_NUMBER: _ClassVar[int]
    eval_input_reader: _containers.RepeatedCompositeFieldContainer[InputReader]
    model: DetectionModel
    train_input_reader: InputReader
    def __init__(self, model: _Optional[_Union[DetectionModel, _Mapping]] = ..., train_input_reader: _Optional[_Union[InputReader, _Mapping]] = ..., eval_input_reader: _Optional[_Iterable[_Union[InputReader, _Mapping]]] = ...) -> None: ...
