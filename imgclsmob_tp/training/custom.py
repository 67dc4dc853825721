"""What planning must know of a user's own model, DataFlows and inferencers, and the settings that they rule out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from imgclsmob_tp.config import SETTINGS
from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.formats.checkpoint import Checkpoint
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log

_LOADER_SETTINGS = (
    "augment",
    "flip",
    "alternate_flips",
    "rotate",
    "pad_crop",
    "reflect_padding",
    "rand_augment",
    "random_erasing",
    "repeats",
    "balance_classes",
    "train_sizes",
)
# What still steers a run whose ModelDesc brings its own graph, optimizer and data.
_TRAINERS_GROUPS = ("training", "hardware", "several hosts", "run folder", "logging")
_TRAINERS_SETTINGS = ("resume", "model_code", "clip_grad", "ema", "val_interval", "best_metric", "patience", "profile")
_OF_THE_CLASSIFIER = (
    *("model", "use_pretrained", "mixup", "cutmix", "precision", "xla", "grad_checkpointing"),
    *("top_k", "positive_class", "test_data"),
)


@dataclass(frozen=True)
class CustomPieces:
    model: str | None = None  # the class name of a ModelDesc that is no ImageClassifier
    input_size: tuple[int, int] | None = None  # that of its input `images`, if it has a fixed one
    methods: Mapping[str, str] = field(default_factory=dict)  # those that a subclass of ImageClassifier overrides
    train_batches: int = 0  # the lengths of the DataFlows
    val_batches: int = 0
    batch_size: int | None = None  # the rows of the training DataFlow's first batch
    has_inferencers: bool = False
    figure: str | None = None  # the first figure that an inferencer names
    errors: tuple[str, ...] = ()  # the figures of tensorpack's ClassificationError, of which lower is better

    @property
    def loads_training(self) -> bool:
        return not self.train_batches

    @property
    def loads_validation(self) -> bool:
        """Only its inferencers can score a ModelDesc."""
        return not self.val_batches and (self.has_inferencers or not self.model)

    def check(self, request: Settings) -> None:
        if self.model:
            self._check_model(request)
        if request.target and (self.train_batches or self.val_batches):
            raise UserError("target reads the columns of a table, which your own DataFlow replaces. Drop one.")
        if request.unlabelled and self.train_batches:
            raise UserError("unlabelled adds to the loader's images, which your own DataFlow replaces. Drop one.")
        loaders = [flag(name) for name in _LOADER_SETTINGS if name in request.changed()]
        if loaders and self.train_batches and not self.model:
            raise UserError(f"Your own DataFlow replaces the loader that {', '.join(loaders)} would steer. Drop one.")

    def check_continues(self, checkpoint: Checkpoint) -> None:
        """Without the code that it began with, a run would train something else, and replace its best model."""
        trained = checkpoint.run.identity["model"]
        if self.model and not checkpoint.run.has_custom_model:
            raise UserError(f"The run in this folder trains {trained}, not {self.model}. Use another --save-dir.")
        recorded = checkpoint.record.custom_methods
        lacking = [f"{subclass}.{name}" for name, subclass in recorded.items() if name not in self.methods]
        if checkpoint.run.has_custom_model and not self.model:
            lacking = [f"{trained}, a ModelDesc"]
        if lacking:
            raise UserError(
                f"The run in this folder trains with {' and '.join(lacking)} from Python. To continue it, give that "
                "model to imgclsmob_tp.train again. For a new run, use another --save-dir."
            )

    def _check_model(self, request: Settings) -> None:
        if self.loads_training and not request.data.names_data:
            raise UserError("Your own ModelDesc needs data. Give train a dataflow, or name the images with data_dir.")
        if (self.val_batches and not self.has_inferencers) or (self.loads_validation and not request.data.names_data):
            raise UserError(
                "To validate your own ModelDesc, give both val_dataflow and inferencers, such as ScalarStats."
            )
        if request.fake_data:
            raise UserError(
                "fake_data makes images for an ImageClassifier. For your own ModelDesc, use tensorpack's FakeData."
            )
        if self.batch_size and request.batch_size != self.batch_size:
            log.warning(
                "batch_size is %d, but the DataFlow's first batch has %d rows.", request.batch_size, self.batch_size
            )
        groups = [*_TRAINERS_GROUPS, *["augmentation"] * self.loads_training]
        groups += ["model", "data", "validation"] * (self.loads_training or self.loads_validation)
        steering = {name for name, setting in SETTINGS.items() if setting.group in groups}.union(_TRAINERS_SETTINGS)
        steering -= set(_OF_THE_CLASSIFIER)
        if idle := [name for name in request.changed() if name not in steering]:
            log.warning("Without effect, since the ModelDesc has its own graph and optimizer: %s.", ", ".join(idle))
