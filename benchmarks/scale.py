"""An estimate, on paper, of how well --precision bf16 --xla scales to many GPUs. It times nothing.

The bytes and copies of a step come from the real networks. The speeds of cards and links are assumed: give your own.
"""

import argparse
import math

from tabulate import tabulate

import imgclsmob_tp

CARDS_A_HOST, BATCH = 8, 128
NVLINK_BYTES, COPY_SECONDS = 300e9, 10e-6
# Bytes a second, and the seconds of one message from a host to the next.
LINKS = {"NVLink": (NVLINK_BYTES, 10e-6), "100 Gb/s": (12.5e9, 250e-6), "25 Gb/s": (3.125e9, 250e-6)}


def weights_of(name: str) -> tuple[int, int]:
    """Their bytes in float32, and the copies between a host's cards that take them out and their gradients back."""
    from imgclsmob_tp.training.engine.optim.packing import PACK_BYTES, SMALL_BYTES
    from model_zoo.trace import trace
    from model_zoo.weights.source import WeightSource

    specs = trace(WeightSource.untrained(name).info).variables.values()
    sizes = [4 * math.prod(spec.shape) for spec in specs if spec.trainable]
    small = [size for size in sizes if size < SMALL_BYTES]
    packs = CARDS_A_HOST * math.ceil(sum(small) / CARDS_A_HOST / PACK_BYTES)
    return sum(sizes), 2 * (CARDS_A_HOST - 1) * (len(sizes) - len(small) + packs)


def exchange_seconds(size: int, copies: int, hosts: int, link: str) -> float:
    """Under --xla all of it follows the backward pass. Between hosts, gradients go round a ring in bfloat16."""
    speed, hop = LINKS[link]
    within = 2 * (CARDS_A_HOST - 1) / CARDS_A_HOST * size / NVLINK_BYTES + copies * COPY_SECONDS
    return within + 2 * (hosts - 1) * (size / 2 / hosts / speed + hop)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--resnet50", type=float, default=2200, metavar="IMAGES", help="a second, on one card")
    parser.add_argument("--vit-b", type=float, default=1000, metavar="IMAGES", help="a second, on one card")
    flags = parser.parse_args()
    imgclsmob_tp.load_tensorflow()
    rows = []
    for name, rate in (("resnet50", flags.resnet50), ("vit_base_patch16_224", flags.vit_b)):
        (size, copies), step = weights_of(name), BATCH / rate
        print(f"{name}: {size / 1e6:.0f} MB of gradients, {copies} copies in a host, {1000 * step:.0f} ms to compute")
        for link in LINKS:
            waits = [exchange_seconds(size, copies, cards // CARDS_A_HOST, link) for cards in (8, 64, 256)]
            rows.append((name, link, *(f"{step / (step + wait):.0%}" for wait in waits)))
    print(tabulate(rows, ("network", "between hosts", "8 GPUs", "64", "256")))


if __name__ == "__main__":
    main()
