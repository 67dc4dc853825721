"""What a manifest cannot hold, in a file beside it: the kinds of label, the classes, and decisions about images."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from imgclsmob_tp.data.limits import MAX_TABLE_BYTES
from imgclsmob_tp.formats.upgrade import labelling_notes
from imgclsmob_tp.runtime.errors import UserError, check_version
from imgclsmob_tp.runtime.outputs import write_text
from imgclsmob_tp.runtime.text import check_regular_file, parse_json

SKIPPED, DISCARDED = "skipped", "discarded"
_VERSION = 2

Answers = Mapping[str, list[str]]  # by column title, so that a later session may have more targets


class Note(NamedTuple):
    aside: str = ""  # SKIPPED or DISCARDED. A label in the labels file overrules it
    confirmed: Answers | None = None  # the review does not raise these labels again
    kept: tuple[str, ...] = ()  # the near-duplicates, or the outlier itself, that the review does not raise again
    cells: Mapping[str, str] | None = None  # other programs' cells, while the image has no row
    part: str = ""  # likewise


class Titles(NamedTuple):
    """What the labels file calls its columns."""

    image: str | None = None
    labels: Mapping[str, str] = MappingProxyType({})  # by each column's own title


@dataclass(frozen=True)
class Notes:
    images: dict[str, Note] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)  # by column title
    keys: dict[str, dict[str, str]] = field(default_factory=dict)  # by column title and class; empty for none
    kinds: dict[str, Any] | None = None  # the value of --target or of --multi-label
    titles: Titles = field(default_factory=Titles)
    has_data_labels: bool = False  # whether the data's own labels have been copied into the labels file
    follows_data_labels: bool | None = None  # whether those of new photos are copied too; None while nothing tells
    has_own_validation: bool = False  # whether the data came with a validation part, so that none is drawn
    moves: int = 0  # how many of the history's moves of photos the paths in `images` have made
    unrecorded: dict[str, Answers] = field(default_factory=dict)  # labels that the history has yet to take in

    @classmethod
    def read(cls, path: Path) -> Notes:
        if not path.exists():
            return cls()
        check_regular_file(path, MAX_TABLE_BYTES)
        found = parse_json(path.read_bytes(), path)
        try:
            check_version(path, found.pop("version"), _VERSION)
            found = labelling_notes(found)
            images = {
                file: Note(**note | {"kept": tuple(note.get("kept", ()))}) for file, note in found["images"].items()
            }
            found |= {"images": images, "titles": Titles(**found.get("titles", {}))}
            return cls(**found)
        except (AttributeError, KeyError, TypeError):
            raise UserError(f"{path} is damaged. Move it away: the labels file keeps every label.") from None

    def write(self, path: Path) -> None:
        images: dict[str, Any] = {
            file: {name: value for name, value in note._asdict().items() if value}
            for file, note in self.images.items()
            if any(note)
        }
        titles = {"image": self.titles.image, "labels": dict(self.titles.labels)}
        write_text(path, json.dumps({"version": _VERSION, **vars(self), "images": images, "titles": titles}) + "\n")

    def after_moves(self, moves: list[Mapping[str, str]]) -> Notes:
        """`moves` are all those of the history."""
        images = self.images
        for moved in moves[self.moves :]:
            images = {
                moved.get(file, file): note._replace(kept=tuple(moved.get(twin, twin) for twin in note.kept))
                for file, note in images.items()
            }
        return replace(self, images=images, moves=len(moves))


def notes_path(labels: Path) -> Path:
    return labels.with_name(f"{labels.name}.notes")
