from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ActionLabel(_message.Message):
    __slots__ = ["label_id", "label_type", "name"]
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    LABEL_ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_TYPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OBJECT_MANIPULATION: ActionLabel.Type
    PERSON_INTERACTION: ActionLabel.Type
    PERSON_MOVEMENT: ActionLabel.Type
    label_id: int
    label_type: ActionLabel.Type
    name: str
    def __init__(self, name: _Optional[str] = ..., label_id: _Optional[int] = ..., label_type: _Optional[_Union[ActionLabel.Type, str]] = ...) -> None: ...

class LabelMap(_message.Message):
    __slots__ = ["item", "label"]
    ITEM_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    item: _containers.RepeatedCompositeFieldContainer[LabelMapItem]
    label: _containers.RepeatedCompositeFieldContainer[ActionLabel]
    def __init__(self, item: _Optional[_Iterable[_Union[LabelMapItem, _Mapping]]] = ..., label: _Optional[_Iterable[_Union[ActionLabel, _Mapping]]] = ...) -> None: ...

class LabelMapItem(_message.Message):
    __slots__ = ["ancestor_ids", "descendant_ids", "display_name", "frequency", "id", "instance_count", "keypoints", "name"]
    class Frequency(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class Keypoint(_message.Message):
        __slots__ = ["id", "label"]
        ID_FIELD_NUMBER: _ClassVar[int]
        LABEL_FIELD_NUMBER: _ClassVar[int]
        id: int
        label: str
        def __init__(self, id: _Optional[int] = ..., label: _Optional[str] = ...) -> None: ...
    ANCESTOR_IDS_FIELD_NUMBER: _ClassVar[int]
    COMMON: LabelMapItem.Frequency
    DESCENDANT_IDS_FIELD_NUMBER: _ClassVar[int]
    DISPLAY_NAME_FIELD_NUMBER: _ClassVar[int]
    FREQUENCY_FIELD_NUMBER: _ClassVar[int]
    FREQUENT: LabelMapItem.Frequency
    ID_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_COUNT_FIELD_NUMBER: _ClassVar[int]
    KEYPOINTS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    RARE: LabelMapItem.Frequency
    UNSPECIFIED: LabelMapItem.Frequency
    ancestor_ids: _containers.RepeatedScalarFieldContainer[int]
    descendant_ids: _containers.RepeatedScalarFieldContainer[int]
    display_name: str
    frequency: LabelMapItem.Frequency
    id: int
    instance_count: int
    keypoints: _containers.RepeatedCompositeFieldContainer[LabelMapItem.Keypoint]
    name: str
    def __init__(self, name: _Optional[str] = ..., id: _Optional[int] = ..., display_name: _Optional[str] = ..., keypoints: _Optional[_Iterable[_Union[LabelMapItem.Keypoint, _Mapping]]] = ..., ancestor_ids: _Optional[_Iterable[int]] = ..., descendant_ids: _Optional[_Iterable[int]] = ..., frequency: _Optional[_Union[LabelMapItem.Frequency, str]] = ..., instance_count: _Optional[int] = ...) -> None: ...
