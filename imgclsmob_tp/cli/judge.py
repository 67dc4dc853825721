"""The commands that judge a model: their flags, and what they print."""

from pathlib import Path
from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, add_output, add_settings, config_from, write_json
from imgclsmob_tp.runtime.errors import RunError


def add_eval_flags(parser: Parser) -> None:
    add_output(parser, "--json", "FILE", "write every figure to a file; only the main ones are printed")
    add_output(parser, "--predictions", "FILE.csv", "write a row for each image")
    add_output(parser, "--report", "FILE.html", "write a page with curves, the worst classes and confident mistakes")
    parser.add_argument("--compare", metavar="OTHER", help="test against a model file, a run or a pretrained model")
    about = (
        "with --compare, exit with 1 unless this model is shown to be at most X worse: in top-1 error, exact match, "
        "kappa or MAE and in what its calibration decides, or in the figure that is named, as in auc=0.01; "
        "repeat the flag for several"
    )
    parser.add_argument("--margin", metavar="[FIGURE=]X", action="append", help=about)
    add_settings(parser, "eval")


def eval_command(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.evaluation.evaluate import evaluate

    options = {name: flags.get(name) for name in ("predictions", "compare", "report", "margin")}
    result = evaluate(config_from(flags, "eval"), **options)
    write_json(flags, result)
    if result.get("compare", {}).get("no_worse") is False:
        raise RunError(
            f"The model is not shown to be within --margin of {flags['compare']}. The lines above say in what. If "
            "an interval is wide, more images may show it."
        )


def add_runs_flags(parser: Parser) -> None:
    parser.usage = "%(prog)s [flags] [DIR ...]"
    parser.add_argument(
        "folders", nargs="*", metavar="DIR", help="a run, or a folder with runs below it (default: runs)"
    )
    add_json(parser)
    add_output(parser, "--csv", "FILE.csv", "write the table, with every setting that differs")
    add_output(parser, "--report", "FILE.html", "write a page with the table, and the runs' curves overlaid")


def runs_command(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.tools.runs import tabulate_runs

    places = [Path(name) for name in flags.get("folders", ())]
    write_json(flags, tabulate_runs(places, flags.get("report"), flags.get("csv"), is_printed=True))
