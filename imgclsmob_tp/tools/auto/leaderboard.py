"""The trials of a search in words, as a table, and for the JSON."""

from __future__ import annotations

from typing import Any

from imgclsmob_tp.evaluation.reports.printing import Grid
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.tools.auto.journal import Journal, Trial

CROSS_VALIDATION, FINALS = "cross-validation", "validation images"


def minutes_and_seconds(seconds: float) -> str:
    return "{:2}:{:02}".format(*divmod(round(seconds), 60))


def log_trial(trial: Trial, journal: Journal) -> None:
    row, words = _row(trial, journal), []
    if row["loss"] is not None:
        words.append(f"Loss {row['loss']:.3f} and error {_percent(row['error'])} on {row['scored_on']}.")
    if trial.export:
        words.append(f"Its export has {row['megabytes']:.1f} MB and takes {row['milliseconds']:.2g} ms.")
    words += ["It misses the bounds."] * trial.misses_bounds + ["It is the best so far."] * (trial is journal.best)
    log.info("%7s%s", "", " ".join(words))


def leaderboard(journal: Journal) -> list[dict[str, Any]]:
    """The winner is first. The others follow by how many images they had, and then by their loss."""
    rows = [_row(trial, journal) for trial in journal.trials]
    return sorted(rows, key=lambda row: (not row["is_best"], -row["images"], row["scored_on"], row["loss"] or 0))


def log_leaderboard(rows: list[dict[str, Any]]) -> None:
    cells = [
        (
            row["name"] + " *" * (row["scored_on"] == FINALS),
            f"{row['images']:,}",
            _percent(row["error"]),
            "-" if row["loss"] is None else f"{row['loss']:.3f}",
            f"{row['seconds']:.0f}",
            f"{row['megabytes']:.1f}",
            f"{row['milliseconds']:.1f}",
        )
        for row in rows
    ]
    log.info("\n%s\n", Grid(("candidate", "images", "error", "loss", "seconds", "MB", "ms"), cells))
    marked = ", and a row with * is on validation images" * any(row["scored_on"] == FINALS for row in rows)
    log.info("The first row won. These figures chose it, so they flatter it. They are cross-validated%s.", marked)


def _row(trial: Trial, journal: Journal) -> dict[str, Any]:
    """Where a probe has met a fine-tuning, it shows the figures of that meeting."""
    score, shipped = trial.on_finals or trial.cross_validated, trial.export or vars(trial)
    return {
        "name": trial.candidate.name,
        "error": score and score.error,
        "seconds": round(trial.seconds, 1),
        "megabytes": round(shipped["megabytes"], 3),
        "milliseconds": round(shipped["milliseconds"], 3),
        "loss": score and score.loss,
        "images": trial.images,
        "scored_on": FINALS if trial.on_finals else CROSS_VALIDATION,
        "is_best": trial is journal.best,
    }


def _percent(error: float | None) -> str:
    return "-" if error is None else f"{error:.1%}"
