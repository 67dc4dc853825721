"""What a table is, whatever its file format."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from imgclsmob_tp.data import limits
from imgclsmob_tp.runtime.errors import UserError, size_in_words

T = TypeVar("T")

HEAD_ROWS = 50
_OUTER_COLUMNS = 100
PAIR = ("image", "label")

Cell = str | tuple[str, ...]  # text, or the items of a list
NULL: Cell = ("",)  # unlike empty text or an empty list, it cannot mean that an image has no label
Row = tuple[int, tuple[Cell, ...]]  # its number in the file, and the cells that were asked for


class Evidence(Protocol):
    """Whether a cell names an image that exists."""

    def exists_as_written(self, cell: str) -> bool:
        """Quick: the image lies where the cell says."""

    def can_be_found(self, cell: str) -> bool:
        """This may have to list a whole tree."""

    def ends_a_path(self, cell: str) -> bool:
        """As slow, and stricter: the cell has folders, and an image lies in just such ones."""


@dataclass(frozen=True)
class Table:
    kind: str  # in words, for the summary
    header: Sequence[str]
    head: Sequence[Sequence[Cell]]  # the first rows, each as wide as the header
    rows: Callable[[Sequence[int]], Iterator[Row]]  # all rows, with these columns, the image's first; call it once
    is_pair: bool = False  # the format itself says that the columns are the image and the label
    has_header: bool = True  # if not, the columns are called 1, 2, 3, ...
    image: str | None = None  # the image and label columns, if the format says which those are
    label: str | None = None
    delimiter: str = ""  # of a text file
    title_lines: Sequence[str] = ()  # those above its header


def check_table_size(name: object, packed: int, unpacked: int, count: int = 0, unit: str = "rows") -> None:
    """A small file must not unpack to a great deal. `packed` is its size."""
    most_bytes = min(max(limits.MIN_UNPACKED_TABLE_BYTES, limits.MAX_PACKING_RATIO * packed), limits.MAX_TABLE_BYTES)
    most = min(max(limits.MIN_TABLE_ROWS, limits.MAX_ROWS_A_BYTE * packed), limits.MAX_TABLE_ROWS)
    if unpacked > most_bytes or count > most:
        limit = f"{most:,} {unit}" if count > most else f"{size_in_words(most_bytes)}"
        raise UserError(
            f"{name} holds more than the limit of {limit} for a file of its size. "
            "Save only the rows and columns that are needed, as plain CSV."
        )


def outermost(cells: Sequence[T]) -> list[T]:
    """The columns in which images are looked for. A table may have thousands between, one for each class."""
    return [*cells[:_OUTER_COLUMNS], *cells[_OUTER_COLUMNS:][-_OUTER_COLUMNS:]]


def to_cell(value: object) -> Cell:
    """A value of JSON or Parquet."""
    if isinstance(value, dict):  # Label Studio's several choices, and Hugging Face's image by path
        value = value["choices"] if "choices" in value else value.get("path") or [*map(str, value), "..."]
    if isinstance(value, list | tuple):
        return tuple("" if item is None else str(item).strip() for item in value)
    return NULL if value is None else str(value).strip()


def as_text(cell: Cell) -> str:
    """A list of one is that one."""
    return cell.strip() if isinstance(cell, str) else ", ".join(cell)
