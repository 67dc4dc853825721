"""The commands that use and ship a model: their flags, and what they print."""

from typing import Any

from imgclsmob_tp.apps.listener import LOOPBACK
from imgclsmob_tp.apps.serve import TOKEN_VARIABLE
from imgclsmob_tp.cli.flags import Parser, add_json, add_output, add_settings, config_from, write_json
from imgclsmob_tp.models.exports.formats import FORMATS
from imgclsmob_tp.models.exports.formats.format import QUANTISATIONS
from imgclsmob_tp.runtime.tf_import import hide_gpus
from imgclsmob_tp.tools.export import LEAST_AGREEMENT

_PORT = 8000


def add_calibrate_flags(parser: Parser) -> None:
    add_output(parser, "--output", "FILE", "the new model file", required=True)
    add_json(parser)
    add_settings(parser, "calibrate")


def calibrate_command(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.tools.calibrate.calibrate import calibrate

    config = config_from(flags, "calibrate")
    write_json(flags, calibrate(config, flags["output"]))


def add_predict_flags(parser: Parser) -> None:
    parser.usage = "%(prog)s [flags] INPUT [INPUT ...]"
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="an image, a folder of any depth, or a manifest")
    add_json(parser)
    add_output(parser, "--csv", "FILE.csv", "write a row for each image")
    about = "write the answers with this sample's ids, order and columns, to --csv or else to submission.csv"
    add_output(parser, "--submission", "SAMPLE.csv", about)
    about = "write each image's features: the input of the head. Without a model, probe's default backbone gives them"
    add_output(parser, "--embeddings", "FILE.npz", about)
    about = "write each image as the model saw it, coloured where it speaks for the answer, or is unlike good parts"
    add_output(parser, "--heatmaps", "DIR", about)
    about = "link or copy each image into a folder for its class, with unknown and unaccepted ones apart"
    add_output(parser, "--sort-into", "DIR", about)
    add_settings(parser, "predict")


def predict_command(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.evaluation.prediction.predict import predict

    outputs = {
        kind: path for kind, path in flags.items() if kind in ("json", "csv", "embeddings", "heatmaps", "sort_into")
    }
    predict(config_from(flags, "predict"), flags["inputs"], outputs, flags.get("submission"))


def add_export_flags(parser: Parser) -> None:
    parser.add_argument("--format", required=True, choices=[format.name for format in FORMATS])
    folders = ", ".join(format.name for format in FORMATS if format.is_folder)
    add_output(parser, "--output", "PATH", f"a file, or a folder with these formats: {folders}", required=True)
    parser.add_argument(
        "--quantize",
        choices=QUANTISATIONS,
        help="make the file smaller: int8 is calibrated on the data, dynamic needs none, and float16 changes least",
    )
    parser.add_argument(
        "--min-agreement",
        type=float,
        metavar="X",
        help="fail unless each output of the export agrees with the model's on this share of images; a lower share "
        f"than the default also accepts a higher error (default: {LEAST_AGREEMENT})",
    )
    add_output(parser, "--card", "FILE.md", "also write a model card; with data, it scores the export")
    add_json(parser)
    add_settings(parser, "export")


def export_command(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.tools.export.export import export

    hide_gpus()
    config = config_from(flags, "export")
    options = {name: flags[name] for name in ("quantize", "min_agreement", "card") if name in flags}
    write_json(flags, export(config, flags["format"], flags["output"], **options))


def add_serve_flags(parser: Parser) -> None:
    parser.epilog = f"If the environment variable {TOKEN_VARIABLE} is set, clients must send it as a bearer token."
    about = f"the address to listen on; 0.0.0.0 opens the server to the network (default: {LOOPBACK})"
    parser.add_argument("--host", default=LOOPBACK, metavar="H", help=about)
    about = f"the port; 0 takes any free one (default: {_PORT})"
    parser.add_argument("--port", type=int, default=_PORT, metavar="N", help=about)
    # It runs a model as `predict` does, and reads no data set.
    add_settings(parser, "predict", without_group="data")


def serve_command(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.apps.serve.serve import serve

    serve(config_from(flags, "predict"), flags["host"], flags["port"])
