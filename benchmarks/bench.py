"""This package beside its peers, on the same work and the same cores. Higher ratios are better.

python benchmarks/bench.py [--json FILE] [--photos DIR] [--cuda-python FILE] [GROUP ...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import commands
import numpy as np
import waits
from data_folder import SHARED
from rows import Data, Row, against_fastest, rates, table
from turns import Measured, Side, in_turns, raced, rates_alone, running, seconds_until

from imgclsmob_tp.runtime import cuda

LEAST_EPOCH = 4000  # images; so that no epoch ends within a measurement
RESNET50_TRAINING_GFLOP = 3 * 2 * 4.089
EIGHT_A100S = 17_400  # images/s of ResNet-50
DISTINCT_PHOTOS = SHARED / "flowers/train"  # `probe` embeds the copies of a photo only once
CARD_BATCH, CARD_ROUNDS = 128, 7


def speedrun(_: Data) -> Iterator[Row]:
    """Eight epochs on 5,000 of CIFAR-10's images, one program at a time."""
    work = [{"data": SHARED / "cifar5k.zip", "seed": seed} for seed in (1, 2, 3)]
    races = [[raced(Side(f"{side}.race", each), "error") for side in ("ours", "with_speedrun")] for each in work]
    seconds, errors = np.transpose(races).tolist()
    yield Row("cifar_fast, launch to the last epoch / the speedrun", 1.5, *seconds, "s")
    print(f"Each seed's error: ours {errors[0]}, the speedrun's {errors[1]}", file=sys.stderr)
    yield Row("cifar_fast, mean error / the speedrun", 1, *(100 * np.mean(errors, 1, keepdims=True)).tolist(), "%")


def checkpointing(data: Data) -> Iterator[Row]:
    for model in ("resnet50", "vit_small_patch16_224"):
        sides = [data.ours(model, batch_size=32, grad_checkpointing=is_on) for is_on in (True, False)]
        recomputing, plain, timm = in_turns([*sides, data.peer("timm", model=model, batch_size=32)], 3)
        name = f"{model} with checkpointing"
        yield Row(f"{name}, peak memory / timm without", 1 / 0.6, [recomputing.megabytes], [timm.megabytes], "MB")
        yield rates(f"{name} / ours without", 0.75, recomputing, plain)


def frozen(data: Data) -> Iterator[Row]:
    tuned = {"use_pretrained": True, "optimizer_name": "adamw", "lr": 3e-5, "input_size": 224}
    sides = [data.ours("vit_small_patch14_dinov2", **tuned, freeze_blocks=count) for count in (8, 0)]
    yield rates("DINOv2-S with 8 blocks frozen / ours with none", 1.6, *in_turns(sides, 5))


def loader(data: Data) -> Iterator[Row]:
    def side(library: str, folder: Path = data.photos, **arguments: Any) -> Side:
        return Side(f"{library}.load", {"data": folder, **arguments}, one_core=True)

    packed = {encoding: data.photos.with_name(encoding) for encoding in ("jpeg", "raw")}
    for encoding, folder in packed.items():
        flags = ["--train-data", data.photos, "--short-side", "256", "--encoding", encoding, "--output", folder]
        subprocess.run([sys.executable, "-m", "imgclsmob_tp", "pack", *flags], check=True, capture_output=True)
    sides = [side("ours", color_jitter=0.4), side("with_tensorpack"), side("with_keras"), side("ours", color_jitter=0)]
    sides += [side("with_timm"), *(side("ours", folder, color_jitter=0) for folder in packed.values())]
    coloured, tensorpack, tf_data, plain, timm, jpeg, raw = in_turns(sides, 9)
    yield rates("loader, crop, flip and colour / tensorpack", 3, coloured, tensorpack)
    yield rates("loader, crop and flip / timm", 2, plain, timm)
    yield rates("loader, crop and flip / tf.data", 1.15, plain, tf_data)
    yield rates("loader, packed JPEG / timm on the originals", 5, jpeg, timm)
    yield rates("loader, packed raw / timm on the originals", 20, raw, timm)


def feed(data: Data) -> Iterator[Row]:
    (ours,) = in_turns(
        [data.ours("resnet10", "feed", batch_size=32, num_gpus=8, num_epochs=10**4, val_interval=10**4)], 7
    )
    yield Row("workers to graph, no decoding / 8 A100s", 1, ours.rates, [EIGHT_A100S] * len(ours.rates))


def memory(model: str, ours: Measured, timm: Measured) -> Row:
    return Row(f"{model} training, peak memory / timm", 1 / 1.1, [ours.megabytes], [timm.megabytes], "MB")


def training(data: Data, model: str, batch_size: int, target: float) -> Iterator[Row]:
    sides = [data.ours(model, batch_size=batch_size), data.peer("timm", model=model, batch_size=batch_size)]
    ours, timm = in_turns(sides, 11)
    yield rates(f"{model} training / timm", target, ours, timm)
    yield memory(model, ours, timm)


def resnet(data: Data) -> Iterator[Row]:
    timm, ours, peak = in_turns(
        [data.peer("timm", model="resnet50"), data.ours("resnet50"), Side("peak.multiply", {})], 11
    )
    yield rates("resnet50 training / timm", 1.3, ours, timm)
    bound = [rate / RESNET50_TRAINING_GFLOP for rate in peak.rates]
    yield Row("resnet50 training / direct convolution's bound", None, ours.rates, bound)
    yield memory("resnet50", ours, timm)


def bf16(data: Data) -> Iterator[Row]:
    """For a processor that has instructions for bfloat16."""
    for model, batch_size in (("resnet50", 16), ("vit_small_patch16_224", 8)):
        work = {"model": model, "batch_size": batch_size}
        sides = [data.ours(**work, precision="bf16"), data.peer("timm", **work, precision="bf16"), data.ours(**work)]
        ours, timm, exact = in_turns(sides, 9)
        yield rates(f"{model} training in bf16 / timm's autocast", 1.1, ours, timm)
        yield rates(f"{model} training in bf16 / ours in float32", None, ours, exact)
    work = {"data": DISTINCT_PHOTOS, "precision": "bf16"}
    peers = [Side("with_timm.embed", work | {"batch_size": n}) for n in (4, 16)]
    yield against_fastest("DINOv2-S embeddings in bf16 / timm's autocast", 1.1, Side("ours.embed", work), peers)


def keras(data: Data) -> Iterator[Row]:
    yield rates("resnet50_v1 training / Keras", 1.4, *in_turns([data.ours("resnet50_v1"), data.peer("keras")], 5))


def others(data: Data) -> Iterator[Row]:
    for name, theirs, rounds in (("mobilenetv2_w1", "mobilenetv2_100", 9), ("resnext50_32x4d", "resnext50_32x4d", 5)):
        yield rates(f"{name} training / timm", 1, *in_turns([data.ours(name), data.peer("timm", model=theirs)], rounds))


def evaluation(data: Data) -> Iterator[Row]:
    for model in ("resnet50", "resnet18"):
        ours = Side("ours.evaluate", {"model": model, "val_data": data.photos})
        peers = [Side("with_timm.evaluate", {"model": model, "data": data.photos, "batch_size": n}) for n in (4, 16)]
        yield against_fastest(f"{model} evaluation / timm", 1.6, ours, peers)


def swin(data: Data) -> Iterator[Row]:
    model, weights = "swin_tiny_patch4_window7_224", "swin_tiny_patch4_window7_224.ms_in1k"
    yield from training(data, model, batch_size=8, target=1)
    ours = Side("ours.evaluate", {"model": weights, "val_data": data.photos})
    peers = [Side("with_timm.evaluate", {"model": weights, "data": data.photos, "batch_size": n}) for n in (4, 16)]
    yield against_fastest(f"{model} evaluation / timm", 1, ours, peers)


def embedding(_: Data) -> Iterator[Row]:
    work, libraries = {"data": DISTINCT_PHOTOS}, ("timm", "transformers")
    peers = [Side(f"with_{library}.embed", work | {"batch_size": n}) for library in libraries for n in (4, 16)]
    yield against_fastest("DINOv2-S embeddings / timm or transformers", 1.2, Side("ours.embed", work), peers)


def serving(data: Data) -> Iterator[Row]:
    for model in ("resnet18", "resnet50"):
        export = data.photos.with_name(f"served-{model}.onnx")
        flags = ["--model", model, "--use-pretrained", "--format", "onnx", "--output", export]
        subprocess.run([sys.executable, "-m", "imgclsmob_tp", "export", *flags], check=True, capture_output=True)
        work = {"model": export, "data": data.photos}
        sides = [Side("serving.clients", work | {"count": 16}), Side("serving.predict", work)]
        yield rates(f"{model} in ONNX, served to 16 clients / predict", 0.85, *in_turns(sides, 15))


def onnx(data: Data) -> Iterator[Row]:
    for title, model in (("resnet18", "resnet18"), ("DINOv2-S", "vit_small_patch14_dinov2")):
        files = {maker: data.photos.with_name(f"{maker}.onnx") for maker in ("ours", "timm")}
        for maker, path in files.items():
            seconds_until(Side(f"with_onnxruntime.export_{maker}", {"model": model, "path": path}))
        for size in (1, 8):
            work = [{"path": path, "batch_size": size} for path in files.values()]
            sides = [Side("with_onnxruntime.run", each, one_core=True) for each in work]
            yield rates(f"{title} in onnxruntime, batch {size} / PyTorch's export", 1.05, *in_turns(sides, 9))


def towers(data: Data) -> Iterator[Row]:
    sides = [data.ours("resnet50", num_gpus=count, batch_size=64 // count) for count in (8, 1)]
    yield rates("8 towers / 1 tower, 64 images a step", 0.9, *in_turns(sides, 3))
    with running(data.ours("resnet50", "overhead")) as program:
        yield Row("time in steps / all training time", 0.98, [100], [100 * (1 - program.read("share"))], "%")


def launch(data: Data) -> Iterator[Row]:
    for count, rounds in ((1, 3), (8, 1)):
        sides = data.ours("resnet50_v1", num_gpus=count, batch_size=2), data.peer("keras", replicas=count, batch_size=2)
        ours, peer = zip(*([seconds_until(side) for side in sides] for _ in range(rounds)), strict=True)
        yield Row(f"launch to first step, --num-gpus {count} / Keras", 1 / 0.6, ours, peer, "s")


def cards(data: Data) -> Iterator[Row]:
    """Half precision and compiled, on noise from the host. Each side has the cards to itself."""
    found = cuda.cards()
    precision = "bf16" if min(card.capability[0] for card in found) >= 8 else "fp16"
    for count in sorted({1, len(found)}):
        work = {"model": "resnet50", "batch_size": CARD_BATCH, "precision": precision, "num_gpus": count}
        peer = rates_alone(Side("with_timm_on_cards.train", work), CARD_ROUNDS)
        ways = [{"trainer": "ps"}, {"trainer": "replicated"}, {"trainer": "replicated", "all_reduce": "nccl"}]
        for way in ways if count > 1 else [{}]:
            ours = rates_alone(Side("ours.on_cards", work | way, python=data.cuda_python), CARD_ROUNDS)
            name = ", ".join([f"resnet50 in {precision}", f"{count} x {found[0].name}", *way.values()])
            yield Row(f"{name} / timm", 1, ours, peer)


GROUPS: dict[str, Callable[[Data], Iterator[Row]]] = {
    "resnet18": partial(training, model="resnet18", batch_size=32, target=1.6),
    "resnet": resnet,
    "vit": partial(training, model="vit_small_patch16_224", batch_size=8, target=1.25),
    "convnext": partial(training, model="convnext_tiny", batch_size=8, target=1.25),
    "efficientnet": partial(training, model="efficientnet_b0", batch_size=8, target=1.3),
    **{each.__name__: each for each in (swin, serving, onnx, speedrun, checkpointing, frozen, bf16)},
    **{each.__name__: each for each in (others, keras, evaluation, embedding, loader, feed, towers, launch, cards)},
    **{each.__name__: each for each in (waits.calls, waits.predict, waits.probe, waits.fit, waits.finetune)},
    "eight_towers": waits.eight_towers,
    **{name: partial(commands.commands, work=work) for name, work in commands.WORKS.items()},
}


def linked_copies(photos: Path, folder: Path) -> Path:
    files = sorted(photos.absolute().glob("*/*"))
    for file in files:
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        for number in range(-(-LEAST_EPOCH // len(files))):
            (folder / file.parent.name / f"{number}-{file.name}").symlink_to(file)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)} (default: all that can run)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--photos", type=Path, default=SHARED / "imagenet200" / "val", help="ImageNet's, by wnid")
    parser.add_argument(
        "--cuda-python", type=Path, default=sys.executable, metavar="FILE", help="runs our side on cards"
    )
    flags = parser.parse_args()
    if unknown := set(flags.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()}")
    can_run = {"cards": cuda.has_cards(), "bf16": "avx512_bf16" in Path("/proc/cpuinfo").read_text()}
    groups = flags.groups or [name for name in GROUPS if can_run.get(name, True)]
    if "cards" in groups and not cuda.has_cards():
        parser.error("the group cards needs a GPU; imgclsmob-tp doctor says why there is none")
    if groups != ["cards"] and not flags.photos.is_dir():
        parser.error(f"there are no images at {flags.photos}; give --photos")
    rows, failed = [], []
    with tempfile.TemporaryDirectory() as folder:
        photos = linked_copies(flags.photos, Path(folder) / "photos")
        data = Data(photos, len(list(photos.glob("*"))), str(flags.cuda_python.absolute()))
        for name in groups:
            try:
                for row in GROUPS[name](data):
                    rows.append(row)
                    print(table([row]).splitlines()[-1], file=sys.stderr)
            except Exception:  # one group must not cost the hour that the others take
                traceback.print_exc()
                failed.append(name)
    print(table(rows))
    if flags.json:
        results = [{"name": row.name, "ratio": row.ratio, "target": row.target} for row in rows]
        flags.json.write_text(json.dumps(results, indent=2) + "\n")
    if failed:
        sys.exit(f"These groups failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
