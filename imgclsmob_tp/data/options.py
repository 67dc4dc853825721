"""What readers need to know beyond a source's name."""

from __future__ import annotations

from dataclasses import dataclass

from imgclsmob_tp.config import Config
from imgclsmob_tp.runtime import machine


@dataclass(frozen=True)
class Columns:
    """The names that --image-column and --label-column give; None leaves one to be found."""

    image: str | None = None
    label: str | None = None
    has_labels: bool = True  # if not, a label column is neither needed nor read


@dataclass(frozen=True)
class Options:
    columns: Columns
    image_root: str | None
    workers: int
    cache_bytes: int
    lazy: bool  # whether remote shards may stay unread until their samples are needed
    listed_classes: tuple[str, ...] = ()  # those of --classes

    @classmethod
    def of(cls, config: Config, lazy: bool) -> Options:
        columns = Columns(config.image_column, config.label_column)
        workers = machine.worker_count(config.num_data_workers)
        return cls(columns, config.image_root, workers, round(config.cache_gb * 1e9), lazy)
