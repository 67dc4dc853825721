"""What reading a shard gives."""

from typing import NamedTuple

from imgclsmob_tp.data.labels.texts import list_text
from imgclsmob_tp.data.options import Columns


class ShardRecord(NamedTuple):
    key: str
    label: str
    size: int
    offset: int | None  # of the image in the shard, if it lies there as it is
    data: bytes | None  # the image, where it has no offset
    layout: str = "shards"  # the format and its fields, in words
    classes: tuple[str, ...] = ()  # the names of integer labels, if the shard itself lists them
    extras: tuple[str | None, ...] = ()  # a text for each of the `Columns`' extras, if the record has that field


class BadShard(Exception):
    """The message goes on from the shard's name."""


def field_text(value: object) -> str:
    """A record's value as a cell. A list of one is that one."""
    items = value if isinstance(value, list) else [value]
    return ", ".join("" if item is None else str(item).strip() for item in items)


def label_cell(value: object, columns: Columns, where: str) -> str:
    items = value if isinstance(value, list) else [value]
    if isinstance(value, dict) or (len(items) > 1 and not columns.multi_label):
        raise BadShard(f"has several labels in {where}. Name another field with --label-column, or give --multi-label.")
    return list_text(items) if columns.multi_label and not isinstance(value, str) else field_text(value)
