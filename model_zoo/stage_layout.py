"""Where each statistic lies in the input of a head with `head_stages`. Loads without TensorFlow."""

from collections.abc import Mapping, Sequence

POOLED = "pooled"
STATISTICS = ("mean", "max", "deviation", "class_token")  # only a transformer has the last
EPSILON = 1e-5


def part_name(stage: int, statistic: str) -> str:
    """Stages are counted from the last, which is 1."""
    return f"joined{stage}/{statistic}"


def part_widths(pooled: int, stages: Sequence[Sequence[int]]) -> dict[str, int]:
    """`stages` has each stage's channels and its number of statistics, the last stage first."""
    widths = {POOLED: pooled}
    for number, (channels, count) in enumerate(stages, start=1):
        widths |= {part_name(number, statistic): channels for statistic in STATISTICS[:count]}
    return widths


def damping(widths: Mapping[str, int]) -> float:
    """Adam moves every weight alike. With this factor, a step moves a logit as far as on the pooled features alone."""
    return widths[POOLED] / sum(widths.values())
