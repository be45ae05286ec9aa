"""`tf.train.Example`, declared from its wire format so that Spark's workers need not import TensorFlow."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_ONE, _MANY = _Field.LABEL_OPTIONAL, _Field.LABEL_REPEATED
_MESSAGES: dict[str, list[tuple[str, Any, Any]]] = {
    "BytesList": [("value", _MANY, _Field.TYPE_BYTES)],
    "FloatList": [("value", _MANY, _Field.TYPE_FLOAT)],
    "Int64List": [("value", _MANY, _Field.TYPE_INT64)],
    "Feature": [("bytes", _ONE, "BytesList"), ("floats", _ONE, "FloatList"), ("integers", _ONE, "Int64List")],
    "Entry": [("key", _ONE, _Field.TYPE_STRING), ("value", _ONE, "Feature")],
    "Features": [("feature", _MANY, "Entry")],
    "Example": [("features", _ONE, "Features")],
}


def parse_example(record: bytes) -> dict[str, list[Any]]:
    """Each feature's values. Raises protobuf's DecodeError."""
    example = _example_class().FromString(record)
    return {
        entry.key: (entry.value.bytes.value[:] or entry.value.integers.value[:] or entry.value.floats.value[:])
        for entry in example.features.feature
    }


@cache
def _example_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, label, kind) in enumerate(fields, 1):
            typed = {"type": _Field.TYPE_MESSAGE, "type_name": f".{kind}"} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
