"""The title and the format of each figure, in the order in which they are shown."""

from imgclsmob_tp.targets.kinds import KINDS

FIGURE_STYLES = {
    "mean_error": ("mean error", ".4f"),
    **{name: style for kind in KINDS.values() for name, style in kind.figure_styles.items()},
    "mean_average_precision": ("mean average precision", ".4f"),
    "loss": ("loss", ".4f"),
    "balanced_accuracy": ("balanced accuracy", ".2%"),
    "sensitivity": ("sensitivity", ".2%"),
    "specificity": ("specificity", ".2%"),
    "auc": ("ROC AUC", ".4f"),
    "average_precision": ("average precision", ".4f"),
    "macro_precision": ("macro precision", ".2%"),
    "macro_recall": ("macro recall", ".2%"),
    "macro_f1": ("macro F1", ".2%"),
    "micro_f1": ("micro F1", ".2%"),
    "exact_match": ("exact match", ".2%"),
    "calibration_error": ("calibration error", ".2%"),
    "unknown_share": ("called unknown", ".2%"),
    "accepted_share": ("accepted", ".2%"),
    "accepted_error": ("error among accepted", ".2%"),
}
