"""`tf.train.Example`, without TensorFlow: loading that in every worker would cost seconds and gigabytes."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.shards.record import BadShard, ShardRecord, label_cell
from imgclsmob_tp.runtime.errors import first_few
from imgclsmob_tp.runtime.text import utf8

_IMAGES = ("image/encoded", "image", "image_raw", "img")
_SYNSET, _ONE_BASED = "image/class/synset", "image/class/label"
_LABELS = (_SYNSET, _ONE_BASED, "label", "class", "target", "labels")
_KEYS = ("image/filename", "file_name", "filename", "id")


def parse_example(data: bytes, number: int, columns: Columns) -> ShardRecord:
    """A shard's record `number`. Its key is empty if it has none."""
    try:
        entries = _example_class().FromString(data).features.entry
    except message.DecodeError:
        raise BadShard(f"has a record, number {number}, that is not a tf.train.Example.") from None
    values = {
        entry.key: [*entry.value.bytes.value, *entry.value.floats.value, *entry.value.ints.value] for entry in entries
    }

    def find(role: str, names: tuple[str | None, ...]) -> tuple[str, list[Any]]:
        name = next((name for name in names if name and values.get(name, [b""]) != [b""]), None)
        if name is None or (role == "image" and list(map(type, values[name])) != [bytes]):
            raise BadShard(
                f"has no single {role} in record {number}, whose features are {first_few(sorted(values), 12)}. "
                f"Name the one to use with --{role}-column."
            )
        return name, values[name]

    image_name, (image,) = find("image", (columns.image or columns.recorded_image, *_IMAGES))
    chosen = columns.label or columns.recorded_label
    name, labels = find("label", (chosen, *_LABELS))
    if name == _ONE_BASED and name != chosen:
        if wrong := [label for label in labels if not isinstance(label, int) or label < 1]:
            raise BadShard(
                f"has the label {wrong[0]!r} in record {number}, but {name} counts from 1 in ImageNet's records. "
                f"If these count from 0, say so with --label-column {name}."
            )
        labels = [label - 1 for label in labels]
    key = next((_text(values[name][0]) for name in _KEYS if values.get(name)), "")
    is_one_cell = len(labels) == 1 and isinstance(labels[0], bytes)
    label = label_cell(_text(labels[0]) if is_one_cell else [*map(_text, labels)], columns, f"record {number}")
    layout = f"TensorFlow records, images in {image_name!r} and labels in {name!r}"
    extras = (", ".join(map(_text, values[name])) if name in values else None for name in columns.extras().values())
    return ShardRecord(key, label, len(image), None, image, layout, extras=tuple(extras))


def make_example(key: str, label: int | list[int], image: bytes, extras: Mapping[str, str]) -> bytes:
    """A record with the features that TFDS uses."""
    example = _example_class()()
    example.features.entry.add(key="file_name").value.bytes.value.append(utf8(key))
    example.features.entry.add(key="image").value.bytes.value.append(image)
    numbers = example.features.entry.add(key="label").value.ints
    numbers.SetInParent()  # an empty list is still one of integers
    numbers.value.extend(label if isinstance(label, list) else [label])
    for name, text in extras.items():
        example.features.entry.add(key=name).value.bytes.value.append(utf8(text))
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
