"""This package, through its own launcher and loader."""

import os
import time
from typing import Any

import numpy as np

import imgclsmob_tp
from imgclsmob_tp.data.loading.reading import TrainingReader
from imgclsmob_tp.data.resolve import resolve_data
from sides import tick

_FIXED = {"device": "cpu", "save_dir": "run", "seed": 1}


def _run(settings: dict[str, Any], model: Any = None, **triggers: Any) -> None:
    from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack

    callback = type("Reporter", (tensorpack.Callback,), {f"_{name}": action for name, action in triggers.items()})
    imgclsmob_tp.train(imgclsmob_tp.Config(**_FIXED | settings), model, callbacks=[callback()])


def train(model_instance: Any = None, **settings: Any) -> None:
    images = settings["batch_size"] * settings.get("num_gpus", 1)
    _run({"color_jitter": 0} | settings, model_instance, trigger_step=lambda _: tick(images))


def race(data: str, seed: int) -> None:
    config = imgclsmob_tp.Config.from_file("cifar_fast", **_FIXED | {"data_dir": data, "seed": seed})
    print("error", imgclsmob_tp.train(config).metrics[-1]["val_error_top1"], flush=True)


def on_cards(**settings: Any) -> None:
    from imgclsmob_tp.runtime.tf_import import keep_gpus_for_towers

    keep_gpus_for_towers()
    imgclsmob_tp.load_tensorflow()
    from imgclsmob_tp.training.engine.callbacks.profiling import Stopwatch

    Stopwatch._trigger_step = lambda _: None  # it would end the run before the measurement does
    train(**{"device": "gpu", "xla": True, "fake_data": True} | settings)


def overhead(**settings: Any) -> None:
    """The share of the time from the second step on that is not spent in steps, with a checkpoint in ten minutes."""
    from imgclsmob_tp.training.engine.callbacks.supervisor import Supervisor

    marks: list[tuple[float, float]] = []

    def note(callback: Any) -> None:
        marks.append((time.perf_counter(), callback.trainer.last_step.seconds))
        if len(marks) == 6:
            whole, in_steps = marks[-1][0] - marks[0][0], sum(seconds for _, seconds in marks[1:])
            began = time.perf_counter()
            next(each for each in callback.trainer._callbacks.cbs if isinstance(each, Supervisor)).saver.save()
            print("share", 1 - in_steps / whole + (time.perf_counter() - began) / 600, flush=True)

    _run(settings | {"log_interval": 1}, trigger_step=note)


def embed(data: str, precision: str = "fp32") -> None:
    """The first pass of `probe`, with an empty cache."""
    os.environ["IMGCLSMOB_TP_CACHE"] = "cache"
    from imgclsmob_tp.tools.features import embedding

    put = embedding._put

    def counted(cache: Any, backbone: Any, keys: list[bytes], vectors: np.ndarray) -> None:
        put(cache, backbone, keys, vectors)
        tick(len(keys))

    embedding._put, embedding._ROWS_A_COMMIT = counted, 16
    imgclsmob_tp.probe(imgclsmob_tp.Config(**_FIXED, train_data=data, input_size=224, precision=precision))


def call(model: str, batch_size: int) -> None:
    """As the README does it."""
    import model_zoo

    net = model_zoo.get_model(model, pretrained=True)
    images = np.random.default_rng(0).integers(0, 256, (batch_size, 224, 224, 3), np.uint8)
    while True:
        tick(len(net(images).numpy()))


def evaluate(**settings: Any) -> None:
    from imgclsmob_tp.data.loading.batches import Batch
    from imgclsmob_tp.evaluation.scoring import Tally

    count = Tally.add

    def add(tally: Tally, batch: Batch, *outputs: np.ndarray) -> None:
        count(tally, batch, *outputs)
        tick(len(batch.indices))

    Tally.add = add
    imgclsmob_tp.evaluate(imgclsmob_tp.Config(device="cpu", use_pretrained=True, **settings))


def load(data: str, color_jitter: float) -> None:
    from imgclsmob_tp.data.loading.loader import Loader
    from imgclsmob_tp.data.loading.streams import Sampling
    from imgclsmob_tp.data.order import Lanes
    from imgclsmob_tp.training.learning import augmentation_of

    source = resolve_data(imgclsmob_tp.Config(train_data=data)).train
    with Loader(
        TrainingReader(source, augmentation_of(imgclsmob_tp.Config(color_jitter=color_jitter)), 0),
        (224, 224),
        32,
        workers=1,
    ) as loader:
        for batch in loader.load(Sampling(source, Lanes(), 32, 0).requests(0)):
            tick(len(batch.labels))


class ConstantReader(TrainingReader):
    def read(self, index: int, epoch: int, pixels: np.ndarray, unreadable: list[Any]) -> int:
        pixels[:] = index % 256
        return 0


def feed(**settings: Any) -> None:
    """Workers that decode nothing, and a network that looks at one pixel."""

    class OnePixel(imgclsmob_tp.ImageClassifier):
        def logits(self, net: Any, images: Any) -> Any:
            from model_zoo import layers

            return layers.dense(net / "pixel", images[:, 0, 0] / 255, len(self.classes))

    from imgclsmob_tp.training.engine import job

    job.TrainingReader = ConstantReader
    train(OnePixel(), **settings)
