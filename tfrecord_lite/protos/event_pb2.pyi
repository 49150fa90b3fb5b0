from tfrecord_lite.protos import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Event(_message.Message):
    __slots__ = ["step", "summary", "wall_time"]
    STEP_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    WALL_TIME_FIELD_NUMBER: _ClassVar[int]
    step: int
    summary: Summary
    wall_time: float
    def __init__(self, wall_time: _Optional[float] = ..., step: _Optional[int] = ..., summary: _Optional[_Union[Summary, _Mapping]] = ...) -> None: ...

class Summary(_message.Message):
    __slots__ = ["value"]
    class Metadata(_message.Message):
        __slots__ = ["plugin_data"]
        PLUGIN_DATA_FIELD_NUMBER: _ClassVar[int]
        plugin_data: Summary.PluginData
        def __init__(self, plugin_data: _Optional[_Union[Summary.PluginData, _Mapping]] = ...) -> None: ...
    class PluginData(_message.Message):
        __slots__ = ["plugin_name"]
        PLUGIN_NAME_FIELD_NUMBER: _ClassVar[int]
        plugin_name: str
        def __init__(self, plugin_name: _Optional[str] = ...) -> None: ...
    class Value(_message.Message):
        __slots__ = ["metadata", "simple_value", "tag", "tensor"]
        METADATA_FIELD_NUMBER: _ClassVar[int]
        SIMPLE_VALUE_FIELD_NUMBER: _ClassVar[int]
        TAG_FIELD_NUMBER: _ClassVar[int]
        TENSOR_FIELD_NUMBER: _ClassVar[int]
        metadata: Summary.Metadata
        simple_value: float
        tag: str
        tensor: _tensor_pb2.TensorProto
        def __init__(self, tag: _Optional[str] = ..., simple_value: _Optional[float] = ..., tensor: _Optional[_Union[_tensor_pb2.TensorProto, _Mapping]] = ..., metadata: _Optional[_Union[Summary.Metadata, _Mapping]] = ...) -> None: ...
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: _containers.RepeatedCompositeFieldContainer[Summary.Value]
    def __init__(self, value: _Optional[_Iterable[_Union[Summary.Value, _Mapping]]] = ...) -> None: ...
