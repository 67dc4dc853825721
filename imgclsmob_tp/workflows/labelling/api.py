"""`label --next`: one round without a browser."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.labels.texts import escaped
from imgclsmob_tp.data.part_names import TRAIN, VAL
from imgclsmob_tp.data.tables.writing import LABEL_SEPARATOR
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.outputs import guarded
from imgclsmob_tp.workflows.labelling.label_column import Label
from imgclsmob_tp.workflows.labelling.rounds import RANDOM
from imgclsmob_tp.workflows.labelling.session import Session
from imgclsmob_tp.workflows.labelling.store import locked


@guarded()
def next_images(config: Config, labels: Path, count: int, ignore_labels: bool = False) -> list[dict[str, Any]]:
    """The labels file is written only to copy the data's own labels into it."""
    if count < 1:
        raise UserError(f"--next must be at least 1, not {count}.")
    session = Session(config, labels, ignore_labels)
    if session.pool.labelled and not session.store.notes.has_data_labels:
        with locked(labels):
            session.adopt_labels()
    session.embedder.run()
    session.store.know_copies(session.find_copies())
    return listed_round(session, count)


def listed_round(session: Session, count: int) -> list[dict[str, Any]]:
    """A script asks for the random sample by giving the labels file a split column."""
    file = session.store.file
    has_parts = file.split_title in file.header
    offers = session.next_round(count, with_sample=has_parts)
    suggestions = session.suggestions([image for image, reason in offers.items() if reason != RANDOM])
    session.pool.unpack(session.pool.files[image] for image in offers)
    return [
        {"file": escaped(session.pool.files[image]), "suggested": _as_json(session, suggestions.get(image))}
        | ({"split": VAL if reason == RANDOM else TRAIN} if has_parts else {})
        for image, reason in offers.items()
    ]


def _as_json(session: Session, label: Label | None) -> Any:
    """A cell's text; under --target, one for each column."""
    cells = [None if answer is None else LABEL_SEPARATOR.join(answer) for answer in label or ()]
    if not any(cell is not None for cell in cells):
        return None
    return (
        dict(zip((own.title for own in session.columns), cells, strict=True))
        if session.columns[0].is_named
        else cells[0]
    )
