"""`tf.train.Example`, without TensorFlow: loading that in every worker would cost seconds and gigabytes."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.shards.record import BadShard
from imgclsmob_tp.data.source import utf8
from imgclsmob_tp.runtime.errors import first_few

_IMAGES = ("image/encoded", "image", "image_raw", "img")
_SYNSET, _ONE_BASED = "image/class/synset", "image/class/label"
_LABELS = (_SYNSET, _ONE_BASED, "label", "class", "target")
_KEYS = ("image/filename", "file_name", "filename", "id")


def parse_example(data: bytes, number: int, columns: Columns) -> tuple[str | None, str, bytes, str]:
    """Of a shard's record `number`: the key if it has one, the label, the image, and their features in words."""
    try:
        entries = _example_class().FromString(data).features.entry
    except message.DecodeError:
        raise BadShard(f"has a record, number {number}, that is not a tf.train.Example.") from None
    values = {
        entry.key: [*entry.value.bytes.value, *entry.value.floats.value, *entry.value.ints.value] for entry in entries
    }

    def find(role: str, names: tuple[str | None, ...]) -> tuple[str, Any]:
        name = next((name for name in names if name and values.get(name, [b""]) != [b""]), None)
        if name is None or len(values[name]) != 1 or (role == "image" and not isinstance(values[name][0], bytes)):
            raise BadShard(
                f"has no single {role} in record {number}, whose features are {first_few(sorted(values), 12)}. "
                f"Name the one to use with --{role}-column."
            )
        return name, values[name][0]

    image_name, image = find("image", (columns.image, *_IMAGES))
    name, label = find("label", (columns.label, *_LABELS))
    if name == _ONE_BASED and name != columns.label:
        if not isinstance(label, int) or label < 1:
            raise BadShard(
                f"has the label {label!r} in record {number}, but {name} counts from 1 in ImageNet's records. "
                f"If these count from 0, say so with --label-column {name}."
            )
        label -= 1
    key = next((_text(values[name][0]) for name in _KEYS if values.get(name)), None)
    return key, _text(label), image, f"images in {image_name!r} and labels in {name!r}"


def make_example(key: str, label: int, image: bytes) -> bytes:
    """A record with the features that TFDS uses."""
    example = _example_class()()
    example.features.entry.add(key="file_name").value.bytes.value.append(utf8(key))
    example.features.entry.add(key="image").value.bytes.value.append(image)
    example.features.entry.add(key="label").value.ints.value.append(label)
    return bytes(example.SerializeToString())


def _text(value: object) -> str:
    return (value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)).strip()


@cache
def _example_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    messages: dict[str, list[tuple[str, Any, bool]]] = {  # fields, numbered from 1: name, type, repeated
        "Bytes": [("value", field.TYPE_BYTES, True)],
        "Floats": [("value", field.TYPE_FLOAT, True)],
        "Ints": [("value", field.TYPE_INT64, True)],
        "Feature": [("bytes", "Bytes", False), ("floats", "Floats", False), ("ints", "Ints", False)],
        "Entry": [("key", field.TYPE_STRING, False), ("value", "Feature", False)],
        "Features": [("entry", "Entry", True)],
        "Example": [("features", "Features", False)],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for title, fields in messages.items():
        described = file.message_type.add(name=title)
        for number, (name, kind, repeated) in enumerate(fields, 1):
            typed: dict[str, Any] = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            described.field.add(name=name, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
