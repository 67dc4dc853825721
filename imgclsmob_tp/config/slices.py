"""The few settings that one job depends on. A command cuts them from its `Config`, and hands on only them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self


@dataclass(frozen=True)
class DataSettings:
    """Where the images are, and how their labels and parts are read. The fields are those of `Config`."""

    data_dir: str
    train_data: tuple[str, ...]
    val_data: tuple[str, ...]
    test_data: tuple[str, ...]
    val_fraction: float | None
    folds: int | None
    fold: int | None
    split_column: str | None
    group_column: str | None
    by: str | None
    target: str | None
    input_column: str | None
    decimal: str | None
    missing: str | None
    multi_label: bool
    label_separator: str | None
    uncertain: str | None
    classes: str | None
    num_classes: int | None
    image_column: str | None
    label_column: str | None
    image_root: str | None
    cache_gb: float
    num_data_workers: int | None
    given: frozenset[str]  # those that were asked for, even if at their defaults
    # The columns that a model was trained on, and how their numbers were read, by their settings. They count where no
    # flag does and the data has them.
    recorded: Mapping[str, str] = field(default_factory=dict)
    model_classes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of its named targets
    model_inputs: tuple[str, ...] = ()  # the columns that it takes beside the image, each as NAME:KIND

    @property
    def names_data(self) -> bool:
        return not self.given.isdisjoint(("data_dir", "train_data", "val_data"))

    @property
    def splits_by_image(self) -> bool:
        """Under --group-column none, or for a model that was trained so."""
        return (self.group_column or self.recorded.get("group_column", "")).lower() == "none"

    @property
    def group_title(self) -> str | None:
        """The column that --group-column names."""
        return None if self.splits_by_image else self.group_column

    @property
    def first_spec(self) -> str:
        """The data set that the others are named after."""
        return (*self.train_data, *self.val_data, self.data_dir)[0]


@dataclass(frozen=True)
class ModelSettings:
    """Which weights are meant."""

    model: str | None
    use_pretrained: bool
    resume: str | None
    given: frozenset[str] = frozenset()


@dataclass(frozen=True)
class InputSettings:
    """How an image is to become a model's input. None leaves that to the model."""

    input_size: int | None
    input_width: int | None
    resize_inv_factor: float | None
    resize_mode: str | None
    pad_crop: int
    pixel_range: str | None
    bands: str | None
    background: str | None
    tiles: str | None = None

    @property
    def asks_for_tiles(self) -> bool:
        return self.tiles not in (None, "1x1")

    @property
    def shows_whole_images(self) -> bool:
        """Whether images are cropped only as far as a setting asks for that."""
        is_tiled = self.asks_for_tiles and not self.resize_mode
        return self.resize_mode in ("stretch", "pad", "whole") or self.pad_crop > 0 or is_tiled

    def auto_by_default(self) -> Self:
        """For the commands that read features, which see all of a long image unless a crop is asked for."""
        return self if self.resize_mode or self.resize_inv_factor else replace(self, resize_mode="auto")


@dataclass(frozen=True)
class Hardware:
    """Where a trained model is run, and how much disk its features may take."""

    device: str = "cpu"
    num_gpus: int = 0
    batch_size: int | None = None
    num_data_workers: int | None = 0
    log_interval: int = 50
    cache_gb: float = 0
