"""Groups of `bench.py` for the places where a user waits: one image, one command, one fine-tuning."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import linear_fit
from data_folder import SHARED
from rows import Data, Row, against_fastest
from turns import Side, seconds_until, to_the_end

SIDES = Path(__file__).with_name("sides")
PRODUCT = ("-m", "imgclsmob_tp")
TIMM_EPOCHS = 6  # with all blocks, the leaves need that many


def calls(_: Data) -> Iterator[Row]:
    """`net(images)`, beside timm in the quicker of its two layouts."""
    for model in ("resnet50.a1_in1k", "efficientnet_b0.ra_in1k", "convnext_tiny.fb_in22k"):
        for size, target in ((1, 1.3), (16, 2)):
            work = {"model": model, "batch_size": size}
            peers = [Side("with_timm.call", work | {"channels_last": is_last}) for is_last in (True, False)]
            yield against_fastest(f"net(images), {size} x {model} / timm", target, Side("ours.call", work), peers, 3)


def predict(data: Data) -> Iterator[Row]:
    """The default probe on one photo. The first call has an empty cache."""
    folder, photo = data.photos.with_name("predict"), next((SHARED / "flowers/val/roses").iterdir())
    for kind in ("daisy", "dandelion", "roses", "sunflowers", "tulips"):
        (folder / "photos" / kind).mkdir(parents=True)
        for file in sorted((SHARED / "flowers/train" / kind).iterdir())[:5]:
            (folder / "photos" / kind / file.name).symlink_to(file)
    to_the_end(*PRODUCT, "probe", "--data-dir", folder / "photos", "--save-dir", folder / "run")
    script = SIDES / "timm_predict.py", folder / "timm.safetensors"
    to_the_end(*script)
    ours, rounds = (*PRODUCT, "predict", "--resume", folder / "run", photo), []
    for cache in (folder / f"cache{number}" for number in range(3)):
        rounds.append([to_the_end(*ours, cache=cache), to_the_end(*ours, cache=cache), to_the_end(*script, photo)])
    first, later, peer = ([each.seconds for each in side] for side in zip(*rounds, strict=True))
    yield Row("predict on one photo, first call / a timm script", 1, first, peer, "s")
    yield Row("predict on one photo, later calls / a timm script", 2, later, peer, "s")
    yield Row(
        "predict on one photo, later calls' memory / timm", None, *([each.megabytes] for each in rounds[0][1:]), "MB"
    )


def probe(data: Data) -> Iterator[Row]:
    """The flowers' 1,500 photos at 224 px, with an empty cache."""
    folder, flowers = data.photos.with_name("probe"), SHARED / "flowers"
    flags = "--data-dir", flowers, "--save-dir", folder / "run", "--json", folder / "result.json"
    ours = to_the_end(*PRODUCT, "probe", *flags, cache=folder / "cache")
    peer = to_the_end(SIDES / "transformers_probe.py", flowers, 224)
    error = json.loads((folder / "result.json").read_text())["top1_error"]
    print(f"probe: error {error:.3f}; {peer.printed.splitlines()[-1]}", file=sys.stderr)
    yield Row("probe, launch to result / transformers and scikit-learn", 2.5, [ours.seconds], [peer.seconds], "s")


def fit(_: Data) -> Iterator[Row]:
    for count in (10_000, 100_000):
        fits, name = linear_fit.measure(count), f"a linear head on {count:,} images"
        print(f"{name}: a loss of {fits.loss:.4f}, and scikit-learn's {fits.peer_loss:.4f}", file=sys.stderr)
        yield Row(
            f"{name}, to the peer's loss / scikit-learn", 1.5, [fits.seconds_to_peers_loss], [fits.peer_seconds], "s"
        )
        yield Row(f"{name}, to its own lower loss / scikit-learn", None, [fits.seconds], [fits.peer_seconds], "s")


def finetune(data: Data) -> Iterator[Row]:
    """DINOv2-S on the leaves' stress, from launch to the errors on the validation and test parts."""
    run, table = data.photos.with_name("finetune"), SHARED / "coffee-leaves/leaves.csv"
    flags = "--train-data", table, "--split-column", "split", "--label-column", "stress", "--seed", 1, "--save-dir", run
    ours = to_the_end(*PRODUCT, "train", "--config", "leaves", *flags)
    val, test = (
        json.loads((run / "metrics.jsonl").read_text().splitlines()[-1]),
        json.loads((run / "test.json").read_text()),
    )
    wrong = val["val_error_top1"] * val["val_samples"] + test["top1_error"] * test["samples"]
    peer = to_the_end(SIDES / "timm_finetune.py", table, TIMM_EPOCHS)
    errors = 100 * wrong / (val["val_samples"] + test["samples"]), 100 * float(peer.printed.split()[-1])
    yield Row("fine-tuning DINOv2-S on the leaves / timm, all blocks", 3, [ours.seconds], [peer.seconds], "s")
    yield Row("its error on validation and test / timm's", None, errors[:1], errors[1:], "%")


def eight_towers(data: Data) -> Iterator[Row]:
    sides = [data.ours("resnet50", num_gpus=count, batch_size=2) for count in (8, 1)]
    eight, one = zip(*([seconds_until(side) for side in sides] for _ in range(2)), strict=True)
    yield Row("launch to first step, 8 towers / 1 tower", 0.7, eight, one, "s")
