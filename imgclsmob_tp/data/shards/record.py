"""What reading a shard gives."""

from typing import NamedTuple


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
