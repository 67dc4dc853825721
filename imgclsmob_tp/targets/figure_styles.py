"""The title, the format and the direction of each figure, in the order in which they are shown."""

import re

from imgclsmob_tp.targets.kinds import KINDS
from imgclsmob_tp.targets.target import FigureStyle

FIGURE_STYLES = {
    "mean_error": FigureStyle("mean error", ".4f", decreasing=True),
    **{name: style for kind in KINDS.values() for name, style in kind.figure_styles.items()},
    "mean_average_precision": FigureStyle("mean average precision", ".4f"),
    "loss": FigureStyle("loss", ".4f", decreasing=True),
    "balanced_accuracy": FigureStyle("balanced accuracy", ".2%"),
    "sensitivity": FigureStyle("sensitivity", ".2%"),
    "specificity": FigureStyle("specificity", ".2%"),
    "auc": FigureStyle("ROC AUC", ".4f"),
    "average_precision": FigureStyle("average precision", ".4f"),
    "macro_precision": FigureStyle("macro precision", ".2%"),
    "macro_recall": FigureStyle("macro recall", ".2%"),
    "macro_f1": FigureStyle("macro F1", ".2%"),
    "micro_f1": FigureStyle("micro F1", ".2%"),
    "exact_match": FigureStyle("exact match", ".2%"),
    "calibration_error": FigureStyle("calibration error", ".2%", decreasing=True),
    "unknown_auc": FigureStyle("AUC for other classes", ".4f"),
    "unknown_share": FigureStyle("called unknown", ".2%", decreasing=True),
    "caught_share": FigureStyle("other classes caught", ".2%"),
    "accepted_share": FigureStyle("accepted", ".2%"),
    "accepted_error": FigureStyle("error among accepted", ".2%", decreasing=True),
}


def lower_is_better(figure: str) -> bool | None:
    """For a figure of `eval` or of metrics.jsonl. None if it is none of ours."""
    name = figure.rpartition("/")[2].removeprefix("val_")
    if re.fullmatch(r"error_top\d+|top\d+_error", name):
        return True
    return FIGURE_STYLES[name].decreasing if name in FIGURE_STYLES else None
