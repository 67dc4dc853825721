"""`imgclsmob-tp predict`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, add_output, add_settings, config_from


def add_flags(parser: Parser) -> None:
    parser.usage = "%(prog)s [flags] INPUT [INPUT ...]"
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="an image, a folder of any depth, or a manifest")
    add_json(parser)
    add_output(parser, "--csv", "FILE.csv", "write a row for each image")
    about = "write the answers with this sample's ids, order and columns, to --csv or else to submission.csv"
    add_output(parser, "--submission", "SAMPLE.csv", about)
    about = "write each image's features: the input of the head. Without a model, probe's default backbone gives them"
    add_output(parser, "--embeddings", "FILE.npz", about)
    about = "write each image as the model saw it, coloured where it speaks for the answer"
    add_output(parser, "--heatmaps", "DIR", about)
    about = "link or copy each image into a folder for its class, with unknown and unaccepted ones apart"
    add_output(parser, "--sort-into", "DIR", about)
    add_settings(parser, "predict")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.evaluation.prediction.api import predict

    outputs = {
        kind: path for kind, path in flags.items() if kind in ("json", "csv", "embeddings", "heatmaps", "sort_into")
    }
    predict(config_from(flags, "predict"), flags["inputs"], outputs, flags.get("submission"))
