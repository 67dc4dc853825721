"""`imgclsmob-tp label`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, add_output, add_settings, config_from, write_json
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, printable


def add_flags(parser: Parser) -> None:
    about = "the manifest that keeps the labels, for probe and train. It is made if it is not there"
    add_output(parser, "--labels", "FILE.csv", about, required=True)
    parser.add_argument("--port", type=int, metavar="N", help="the port to listen on (default: any free one)")
    parser.add_argument("--next", type=int, metavar="N", help="list the N images to label next, and start no server")
    parser.add_argument(
        "--ignore-labels", action="store_true", help="take no labels from the data, such as its folders' names"
    )
    add_json(parser)
    add_settings(parser, "label")


def run(flags: dict[str, Any]) -> None:
    config, ignore_labels = config_from(flags, "label"), flags.get("ignore_labels", False)
    if "next" not in flags:
        from imgclsmob_tp.web.labelling.api import label

        write_json(flags, label(config, flags["labels"], flags.get("port", 0), ignore_labels))
        return
    if "port" in flags:
        raise UserError("--next starts no server, so --port has no effect. Give one of the two.")
    from imgclsmob_tp.workflows.labelling.api import next_images

    images = next_images(config, flags["labels"], flags["next"], ignore_labels)
    write_json(flags, images)
    _print(images)


def _print(images: list[dict[str, Any]]) -> None:
    from tabulate import tabulate

    def text(cell: object) -> str:
        if isinstance(cell, dict):
            return ", ".join(f"{text(title)}={text(own)}" for title, own in cell.items() if own is not None)
        return printable(str(cell or ""))

    if images:
        rows = [list(map(text, image.values())) for image in images]
        log.info("%s", tabulate(rows, list(images[0]), disable_numparse=True))
    else:
        log.info("No image is left to label.")
