"""Text with a row a line. The separator, the header and the titles above it are told by which cells name images."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple

from imgclsmob_tp.data.images.decode import IMAGE_SUFFIXES, is_image_name
from imgclsmob_tp.data.labels.doubts import DECIMAL
from imgclsmob_tp.data.labels.texts import whole_number
from imgclsmob_tp.data.options import Columns, is_position
from imgclsmob_tp.data.part_names import is_plain_name
from imgclsmob_tp.data.source import in_blocks
from imgclsmob_tp.data.tables.columns import candidates, header_score
from imgclsmob_tp.data.tables.table import HEAD_ROWS, PAIR, Evidence, Row, Table, outermost
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import counted

_DELIMITERS = ",;\t|"
_LIST = "list"  # stands for a delimiter in `path label` lines, where either side may hold spaces
_SUFFIXES = "|".join(map(re.escape, IMAGE_SUFFIXES))
_PATH_AND_LABEL = re.compile(rf'"?(.*(?:{_SUFFIXES}))"?\s+(.+)', re.IGNORECASE)
_NUMBER_AND_PATH = re.compile(r"([0-9]+)\s+(.+)")


class _Line(NamedTuple):
    number: int  # from 0
    delimiter: str
    cells: list[str]


def read_delimited(name: str, kind: str, lines: Iterator[str], columns: Columns, evidence: Evidence) -> Table:
    head = list(islice(lines, HEAD_ROWS))
    first = _first_image_row(head, columns, evidence)
    has_positions = any(map(is_position, (columns.image, columns.label, columns.split, columns.group)))
    header = _attribute_header(head, first) or _named_header(head, first, columns)
    if header:
        # A header below the first image is a repeated one, or was sorted in with the rows.
        start = first.number if first and first.number < header.number else header.number + 1
        delimiter = header.delimiter
    else:
        first = first or _first_filled_line(head)
        if _is_list(first) and head and (has_positions or _has_columns(head[first.number :], columns, evidence)):
            first = _Line(first.number, " ", _cells(head[first.number].strip(), " "))
        start, header = _start_of_rows(head, first, evidence)
        delimiter = first.delimiter
    if titles := sum(
        1 for line in head[: header.number if header and header.number < start else start] if _is_nonblank(line)
    ):
        kind += f" below {counted(titles, 'line')} of title"
    rest = chain(head[start:], lines)
    if header:
        is_free_text = not (columns.has_labels or columns.extras())
        table = _delimited_table(name, kind, head[start:], rest, start, header, evidence, is_free_text)
        return replace(table, title_lines=head[: min(header.number, start)])
    assert first is not None
    if delimiter == _LIST:
        return _list_table(kind, head[start:], rest, start, evidence)
    is_pair = sum(map(bool, first.cells)) <= 2 and all(first.cells[:2]) and not has_positions
    kind, untitled = f"{kind}, without a header", [""] * (2 if is_pair else len(first.cells))
    table = _delimited_table(name, kind, head[start:], rest, start, _Line(-1, delimiter, untitled), evidence)
    if not is_pair:
        return replace(table, header=[str(at + 1) for at in range(len(untitled))], has_header=False)
    order = (1, 0) if _images_come_second(table.head, evidence) else (0, 1)
    pairs = [[row[index] for index in order] for row in table.head]
    return Table(kind, PAIR, pairs, lambda own: table.rows([order[at] for at in own]), True, delimiter=delimiter)


def _is_nonblank(line: str) -> bool:
    return bool(line.strip(f"{_DELIMITERS} \n"))


def _splits(number: int, line: str) -> list[_Line]:
    """The line under each delimiter that it has."""
    found = [_Line(number, delimiter, _cells(line, delimiter)) for delimiter in _DELIMITERS if delimiter in line]
    return [each for each in found if len(each.cells) > 1]


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == _LIST:
        return _list_cells(line.strip())
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _first_image_row(head: list[str], columns: Columns, evidence: Evidence) -> _Line | None:
    """The first line with a cell that names an image: one at hand, else one that is found, else by its looks."""
    lines = [[*_splits(at, line), _Line(at, _LIST, _cells(line, _LIST))] for at, line in enumerate(head)]
    for attempt, names_image in enumerate((evidence.exists_as_written, evidence.can_be_found, is_image_name)):
        for line, splits in zip(head, lines, strict=True):
            if attempt and line.startswith("# "):
                continue
            if attempt and evidence.ends_a_path(line):  # a class folder's name may hold a comma
                return splits[-1]
            fitting = [
                each
                for each in splits
                if any(map(names_image, (*each.cells[:1], line.strip()) if _is_list(each) else outermost(each.cells)))
                and not _heads_images(each, head, columns, names_image)
            ]
            if fitting:
                return max(fitting, key=lambda each: any(map(is_image_name, each.cells)))
    return None


def _heads_images(line: _Line, head: list[str], columns: Columns, names_image: Callable[[str], bool]) -> bool:
    """A header such as `filename,0,1` stays one where there happens to be a 1.jpg."""
    if any(map(is_image_name, line.cells)):
        return False
    below = _cells(next(filter(_is_nonblank, head[line.number + 1 :]), ""), line.delimiter)
    named = chain.from_iterable(candidates(line.cells, "image", columns.image))
    return header_score(line.cells, columns) == 2 or any(
        not names_image(line.cells[index]) and any(map(names_image, below[index : index + 1])) for index in named
    )


def _is_list(line: _Line) -> bool:
    return line.delimiter == _LIST


def _has_columns(lines: list[str], columns: Columns, evidence: Evidence) -> bool:
    """Whether lines with spaces hold more than a path and a label: an index, a box or a part too."""
    rows = [line.split() for line in lines if _is_nonblank(line)]
    if len({len(row) for row in rows}) != 1 or len(rows[0]) < 3:
        return False
    cells = list(zip(*rows, strict=True))
    words = [own for own in cells if not all(whole_number(cell) is not None or DECIMAL.fullmatch(cell) for cell in own)]
    if any(all(map(is_plain_name, own)) for own in words):
        return True
    if (
        not any(map(evidence.can_be_found, cells[0]))
        and any(  # AVA's lines start with a count, and then have the id
            2 * sum(map(evidence.can_be_found, set(own))) > len(rows) for own in outermost(cells[1:])
        )
    ):
        return True
    is_label_list = columns.multi_label and words in ([], cells[:1]) and 1.5 * len(set(cells[0])) > len(rows)
    return len(words) < 2 and not is_label_list and any(map(evidence.can_be_found, [*words, *cells][0]))


def _attribute_header(head: list[str], first: _Line | None) -> _Line | None:
    """CelebA's list has a title for each column of marks, and none for the images."""
    if not (first and first.number and _is_list(first)):
        return None
    titles, rows = (
        head[first.number - 1].split(),
        [line.split()[1:] for line in head[first.number :] if _is_nonblank(line)],
    )
    fits = len(titles) > 1 and all(len(row) == len(titles) and set(row) <= {"0", "1", "-1"} for row in rows)
    return _Line(first.number - 1, " ", ["image", *titles]) if fits and not header_score(titles, Columns()) else None


def _named_header(head: list[str], first: _Line | None, columns: Columns) -> _Line | None:
    """The line that names most columns; of equals the last above the images, since titles stand above it."""
    end = first.number if first else len(head)
    lines = [each for at, line in enumerate(head) for each in _splits(at, line) if sum(map(bool, each.cells)) > 1]
    if first and _is_list(first):  # three or more columns with spaces between
        spaced = [_Line(at, " ", line.split()) for at, line in enumerate(head[: end + 1])]
        lines = [each for each in spaced[:-1] if len(each.cells) == len(spaced[-1].cells) > 2] or lines
        if chosen := [each for each in lines if each.delimiter == " " and columns.label in each.cells]:
            return chosen[-1]
        lines = [each for each in lines if header_score(each.cells, columns) == 2 and each.number < end]
    scored = [(header_score(each.cells, columns), each) for each in lines]
    # A title may hold a word such as "images". A header has the rows' delimiter, and no image's name.
    above = [
        (score, each)
        for score, each in scored
        if each.number < end and (score == 2 or (score and _may_head(each, first)))
    ]
    if above:
        return max(above, key=lambda pair: (pair[0], pair[1].number))[1]
    return next((each for score, each in scored if score == 2 and first and each.delimiter == first.delimiter), None)


def _may_head(line: _Line, first: _Line | None) -> bool:
    if any(map(is_image_name, line.cells)):
        return False
    return first is None or (line.delimiter == first.delimiter and not any(first.cells[len(line.cells) :]))


def _first_filled_line(head: list[str]) -> _Line:
    number = next((at for at, line in enumerate(head) if _is_nonblank(line)), 0)
    line = "".join(head[number : number + 1])
    return next(iter(_splits(number, line)), _Line(number, _LIST, _cells(line, _LIST)))


def _start_of_rows(head: list[str], first: _Line, evidence: Evidence) -> tuple[int, _Line | None]:
    """Where the rows start, and a header of unusual names if there is one. A row whose image is gone is a row."""
    rows = [_cells(line, first.delimiter) for line in head]
    is_bare = not any(map(is_image_name, first.cells))
    start, header = first.number, None
    for number in reversed(range(first.number)):
        cells = rows[number]
        if not _is_nonblank(head[number]) or head[number].startswith("# "):
            continue
        if any(map(is_image_name, cells)) and header is None:
            start = number
        elif is_bare and (_is_like(cells, rows[first.number :]) or any(map(evidence.can_be_found, cells[:1]))):
            start, header = number, None
        elif header is None and not _is_list(first) and sum(map(bool, cells)) > 1:
            header = _Line(number, first.delimiter, cells)
    return start, header


def _is_like(cells: list[str], rows: list[list[str]]) -> bool:
    """Whether a line shares a label with the rows, or has a number or a like id where the first of them has."""
    if len(cells) != len(rows[0]):
        return False
    for index, (cell, below) in enumerate(zip(cells, rows[0], strict=True)):
        are_numbers = whole_number(cell) is not None and whole_number(below) is not None
        are_ids = len(cell) == len(below) and all(re.search("[0-9]", text) for text in (cell, below))
        is_shared = any(row[index : index + 1] == [cell] for row in rows if row != cells)
        if cell and (are_numbers or are_ids or is_shared or ("/" in cell and "/" in below)):
            return True
    return False


def _images_come_second(head: Sequence[Sequence[object]], evidence: Evidence) -> bool:
    sides = [{str(row[index]) for row in head} for index in (0, 1)]
    for names_image in (is_image_name, evidence.exists_as_written, evidence.can_be_found):
        if any(counts := [sum(map(names_image, cells)) for cells in sides]):
            return counts[1] > counts[0]
    return False


def _delimited_table(
    name: str,
    kind: str,
    head: list[str],
    lines: Iterable[str],
    start: int,
    header: _Line,
    evidence: Evidence,
    is_free_text: bool = False,
) -> Table:
    """With `is_free_text`, the cells beside the image's may span lines, as a spreadsheet's comments do."""
    titles, delimiter, width = header.cells, header.delimiter, len(header.cells)

    def rows(indices: Sequence[int]) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        image_index, number = indices[0], start
        pick: Callable[[list[str]], tuple[str, ...]] = (
            itemgetter(*indices) if len(indices) > 1 else lambda cells: (cells[image_index],)
        )
        doubtful = {"", "\x1a", titles[image_index], f"\ufeff{titles[image_index]}"}
        try:
            for block in in_blocks(reader):
                end = start + reader.line_num
                is_even = end - number == len(block) and set(map(len, block)) == {width}
                if is_even and doubtful.isdisjoint(map(str.strip, map(itemgetter(image_index), block))):
                    yield from enumerate(map(pick, block), number + 1)
                    number = end
                    continue
                for cells in block:
                    line_ends = "".join(cells).count("\n")
                    number = min(number + 1 + line_ends, end)
                    if line_ends or len(cells) != width:
                        if len(cells) == 1 and cells[0].startswith("#") and not evidence.exists_as_written(cells[0]):
                            continue
                        single_lines = indices[:1] if is_free_text else indices
                        _check_odd_row(f"{name}, row {number},", cells, single_lines, header, evidence)
                        cells += [""] * width
                    if cells[image_index].strip() in doubtful:
                        picked = [cell.strip().strip("\ufeff\x1a") for cell in pick(cells)]
                        if not any(picked) or picked == [titles[index] for index in indices]:
                            continue
                    yield number, pick(cells)
        except csv.Error as error:
            raise UserError(f"{name}, row {start + reader.line_num}: {error}. Look for an unclosed quote.") from None

    first_rows = []
    with suppress(csv.Error):  # `rows` reports it
        for cells in csv.reader(head, delimiter=delimiter, skipinitialspace=True):
            row = [cell.strip() for cell in [*cells, *[""] * width][:width]]
            if sum(map(bool, row)) > 1 and row != titles:
                first_rows.append(row)
    return Table(kind, titles, first_rows, rows, delimiter=delimiter)


def _check_odd_row(where: str, cells: list[str], indices: Sequence[int], header: _Line, evidence: Evidence) -> None:
    """A row of another width, or of several lines: an unclosed quote swallows the rows after it."""
    if any(cell.strip() for cell in cells[len(header.cells) :]):
        raise UserError(f"{where} has {len(cells)} cells, not {len(header.cells)}. Quote its text.")
    for index, cell in enumerate(cells):
        later_lines = cell.strip().split("\n")[1:]
        images = (line.split(header.delimiter)[indices[0] : indices[0] + 1] for line in later_lines)
        if later_lines and (index in indices or any(map(evidence.exists_as_written, chain.from_iterable(images)))):
            raise UserError(f"{where} ends a cell that spans lines. Look for an unclosed quote.")


def _list_table(kind: str, head: list[str], lines: Iterable[str], start: int, evidence: Evidence) -> Table:
    # In a list of CLASS/ID, a space is part of the path.
    filled = [line.strip() for line in head if line.strip() and not line.startswith("# ")]
    may_be_paths = not any(_PATH_AND_LABEL.fullmatch(line) or line.split()[0].isdigit() for line in filled)
    has_only_paths = may_be_paths and 2 * sum("/" in line and evidence.can_be_found(line) for line in filled) > len(
        filled
    )

    # After a bare id, the label may hold the spaces: 0034309 Cessna 172.
    longer = [line for line in filled if len(line.split()) > 2 and not _PATH_AND_LABEL.fullmatch(line)]
    has_ids_first = bool(longer) and all(
        evidence.can_be_found(line.split()[0]) and not evidence.can_be_found(_list_cells(line)[0]) for line in longer
    )

    def cells(line: str) -> list[str]:
        if has_only_paths:
            return [line, ""]
        if has_ids_first and not _PATH_AND_LABEL.fullmatch(line):
            return [*line.split(None, 1), ""][:2]
        pair = _list_cells(line)
        match = None if pair[1] else _NUMBER_AND_PATH.fullmatch(line)
        return [match[2], match[1]] if match and not evidence.exists_as_written(line) else pair

    def numbered(own: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        for number, line in enumerate(own, start + 1):
            line = line.strip().strip("\ufeff\x1a")
            if line and (not line.startswith("# ") or evidence.exists_as_written(_list_cells(line)[0])):
                yield number, cells(line)

    def rows(indices: Sequence[int]) -> Iterator[Row]:
        return ((number, tuple(pair[: len(indices)])) for number, pair in numbered(lines))

    pairs = [pair for _, pair in numbered(head)]
    return Table(kind.replace("a table", "a list"), PAIR, pairs, rows, True, delimiter=" ")


def _list_cells(line: str) -> list[str]:
    if match := _PATH_AND_LABEL.fullmatch(line):
        return [match[1], match[2]]
    pair = line.rsplit(None, 1)
    return pair if len(pair) == 2 and not is_image_name(line) else [line.strip('"'), ""]
