"""The few settings that reading a data set depends on."""

from dataclasses import dataclass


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

    @property
    def names_data(self) -> bool:
        return not self.given.isdisjoint(("data_dir", "train_data", "val_data"))

    @property
    def first_spec(self) -> str:
        """The data set that the others are named after."""
        return (*self.train_data, *self.val_data, self.data_dir)[0]
