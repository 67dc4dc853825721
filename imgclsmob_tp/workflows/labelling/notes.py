"""What a manifest cannot hold, in a file beside it: decisions about images, and classes that have no image yet."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from imgclsmob_tp.data.limits import MAX_TABLE_BYTES
from imgclsmob_tp.runtime.errors import UserError, check_version
from imgclsmob_tp.runtime.outputs import write_text
from imgclsmob_tp.runtime.text import check_regular_file, parse_json

DISCARDED = "discarded"
_VERSION = 1

Answers = Mapping[str, list[str]]  # by column title, so that a later session may have other targets


class Note(NamedTuple):
    aside: str = ""  # "skipped" or "discarded". A label in the labels file overrules it
    given: Answers | None = None  # a second copy of what was entered on the page, in case an editor saves over it
    confirmed: Answers | None = None  # the review does not raise these labels again
    kept: tuple[str, ...] = ()  # the near-duplicates, or the outlier itself, that the review does not raise again
    cells: Mapping[str, str] | None = None  # other programs' cells, while the image has no row
    part: str = ""  # likewise


@dataclass(frozen=True)
class Notes:
    images: dict[str, Note] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)  # by column title, in the order of their keys
    has_data_labels: bool = False  # whether the data's own labels have been copied into the labels file
    has_own_validation: bool = False  # whether the data came with a validation part, so that none is drawn

    @classmethod
    def read(cls, path: Path) -> Notes:
        if not path.exists():
            return cls()
        check_regular_file(path, MAX_TABLE_BYTES)
        found = parse_json(path.read_bytes(), path)
        try:
            check_version(path, found.pop("version"), _VERSION)
            images = {file: Note(**own | {"kept": tuple(own.get("kept", ()))}) for file, own in found["images"].items()}
            return cls(**found | {"images": images})
        except (AttributeError, KeyError, TypeError):
            raise UserError(f"{path} is damaged. Move it away: the labels file keeps every label.") from None

    def write(self, path: Path) -> None:
        images: dict[str, Any] = {
            file: {name: value for name, value in note._asdict().items() if value} for file, note in self.images.items()
        }
        write_text(path, json.dumps({"version": _VERSION, **vars(self), "images": images}) + "\n")


def notes_path(labels: Path) -> Path:
    return labels.with_name(f"{labels.name}.notes")
