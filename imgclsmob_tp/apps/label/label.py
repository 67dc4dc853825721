"""`label`: serving the labelling page, or listing one round without a browser."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from imgclsmob_tp.apps.label.label_column import Label
from imgclsmob_tp.apps.label.photos import take_fingerprints
from imgclsmob_tp.apps.label.rounds import RANDOM
from imgclsmob_tp.apps.label.session import LabellingRequest, Session
from imgclsmob_tp.apps.label.store import InUse, locked
from imgclsmob_tp.apps.label.workbench import Workbench
from imgclsmob_tp.apps.listener import Listener
from imgclsmob_tp.config import Config, DataSettings
from imgclsmob_tp.data.labels.texts import escaped
from imgclsmob_tp.data.part_names import TRAIN, VAL
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.models.resolve import Purpose, resolve_model
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import counted, log
from imgclsmob_tp.runtime.outputs import guarded
from imgclsmob_tp.runtime.text import File
from imgclsmob_tp.targets.label_sets import LABEL_SEPARATOR
from imgclsmob_tp.tools.features.precision import asked_precision

_OF_FEATURES = ("model", "resume", "model_code", "input_size", "input_width", "resize_inv_factor", "resize_mode")
_OF_PIXELS = ("pixel_range", "bands", "background")


def label(
    config: Config, labels: File, *, next: int | None = None, port: int = 0, ignore_labels: bool = False
) -> dict[str, Any] | list[dict[str, Any]]:
    """Serve the labelling page until it is stopped, and give the counts and the `commands` that come next.

    With `next`, start no server, and give that many images to label: each one's `file` and its `suggested` label.
    """
    path = Path(labels).expanduser()
    if next is None:
        return serve_page(config, path, port, ignore_labels)
    return next_images(config, path, next, ignore_labels)


@guarded()
def serve_page(config: Config, labels: Path, port: int = 0, ignore_labels: bool = False) -> dict[str, Any]:
    """Serve until Ctrl-C or the page's own button. Gives the counts, and the commands that come next."""
    _check_paths(config.data, labels)
    with locked(labels), Listener("label", port) as listener:
        from imgclsmob_tp.apps.label.access import Access
        from imgclsmob_tp.apps.label.routes import make_app

        session = Session(resolve_request(config), labels, ignore_labels)
        session.adopt_labels()
        bench, access = Workbench(session), Access()
        listener.url += f"?token={access.token}"
        log.info(f"{len(session.store.rows):,} of {len(session.pool):,} images have a label in %s.", labels)
        with bench.embedding():
            listener.run(make_app(bench, access, listener.stop), "Ctrl-C stops the server. Label the images at")
            found = bench.outcome()
            log.info(f"{found['labelled']:,} labels are in %s.", labels)
            if lost := bench.status()["lost"]:
                log.warning("%s lacks %s that it had. The page puts them back.", labels, counted(lost, "label"))
            if found["labelled"]:
                log.info("Fit a model to them with:\n  %s", found["commands"]["probe"])
    return found


@guarded()
def next_images(config: Config, labels: Path, count: int, ignore_labels: bool = False) -> list[dict[str, Any]]:
    """The labels file is written only to follow the data. Beside a running server, nothing is written."""
    if count < 1:
        raise UserError(f"--next must be at least 1, not {count}.")
    _check_paths(config.data, labels)
    with ExitStack() as lock:
        try:
            lock.enter_context(locked(labels))
            may_write = True
        except InUse:
            may_write = False
        session = Session(resolve_request(config), labels, ignore_labels, may_write)
        store = session.store
        if may_write and (store.file.is_there() or session.pool.labelled):
            session.adopt_labels()
            store.know_photos(take_fingerprints(labels.parent, store.unknown_photos()))
    if lost := sum(map(len, store.lost_labels().values())):
        log.warning(
            "%s no longer has %s that it had. Without --next, the page puts them back.", labels, counted(lost, "label")
        )
    session.embedder.run()
    store.parts.know_copies(session.find_copies())
    return listed_round(session, count)


def resolve_request(config: Config) -> LabellingRequest:
    model = resolve_model(config, Purpose.FEATURES)
    passed_on = {name: getattr(config, name) for name in (*_OF_PIXELS, *_OF_FEATURES)}
    of_model = resolve_data(config, model.with_info(input_columns=())).settings  # only its features are read
    return LabellingRequest(
        model, config.data, of_model, config.inputs, config.hardware, asked_precision(config), passed_on
    )


def _check_paths(settings: DataSettings, labels: Path) -> None:
    if "data_dir" not in settings.given:
        raise UserError("Name the images to label with --data-dir.")
    if labels.suffix.lower() != ".csv":
        raise UserError(f"--labels {labels} must be a .csv file. It is made if it is not there.")
    if labels.resolve() == Path(settings.data_dir).expanduser().resolve():
        raise UserError(
            f"--data-dir and --labels are both {labels}. Give --data-dir the folder with the images, or give --labels "
            "a new file, which then starts with these labels."
        )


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
        dict(zip((column.title for column in session.columns), cells, strict=True))
        if session.columns[0].is_named
        else cells[0]
    )
