"""The names of validation figures."""

from collections.abc import Iterable

MOST_SCORES = 20_000_000  # samples x classes, at 9 bytes each


def keeps_all_scores(classes: int, samples: int) -> bool:
    """The areas under curves need every class's score for every sample."""
    return classes * samples <= MOST_SCORES


def figure_names(classes: int, top_ks: Iterable[int], multi_label: bool = False) -> list[str]:
    """The first picks the best epoch, unless --best-metric names another."""
    if multi_label:
        return ["mean_average_precision", "loss", "auc", "macro_f1", "micro_f1", "exact_match"]
    names = [f"error_top{k}" for k in sorted({1, 5, *top_ks})]
    names += ["loss", "balanced_accuracy", "macro_f1", "auc", "average_precision"]
    return [*names, "sensitivity", "specificity"] if classes == 2 else names
