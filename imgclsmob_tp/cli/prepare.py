"""The commands that prepare data: their flags, and what they print."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_flag, add_json, add_output, add_settings, config_from, write_json
from imgclsmob_tp.config.pack_settings import GROUP, PACK_SETTINGS
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, printable


def add_label_flags(parser: Parser) -> None:
    about = "the manifest that keeps the labels, for probe and train. It is made if it is not there"
    add_output(parser, "--labels", "FILE.csv", about, required=True)
    parser.add_argument("--port", type=int, metavar="N", help="the port to listen on (default: any free one)")
    parser.add_argument("--next", type=int, metavar="N", help="list the N images to label next, and start no server")
    parser.add_argument(
        "--ignore-labels", action="store_true", help="take no labels from the data, such as its folders' names"
    )
    add_json(parser)
    add_settings(parser, "label")


def label_command(flags: dict[str, Any]) -> None:
    config, ignore_labels = config_from(flags, "label"), flags.get("ignore_labels", False)
    if "next" not in flags:
        from imgclsmob_tp.apps.label.label import serve_page

        write_json(flags, serve_page(config, flags["labels"], flags.get("port", 0), ignore_labels))
        return
    if "port" in flags:
        raise UserError("--next starts no server, so --port has no effect. Give one of the two.")
    from imgclsmob_tp.apps.label.label import next_images

    images = next_images(config, flags["labels"], flags["next"], ignore_labels)
    write_json(flags, images)
    _print(images)


def _print(images: list[dict[str, Any]]) -> None:
    from tabulate import tabulate

    def text(cell: object) -> str:
        if isinstance(cell, dict):
            return ", ".join(f"{text(title)}={text(value)}" for title, value in cell.items() if value is not None)
        return printable(str(cell or ""))

    if images:
        rows = [list(map(text, image.values())) for image in images]
        log.info("%s", tabulate(rows, list(images[0]), disable_numparse=True))
    else:
        log.info("No image is left to label.")


def add_check_flags(parser: Parser) -> None:
    add_json(parser)
    add_output(parser, "--sheet", "FILE.png", "save augmented samples with their labels")
    add_settings(parser, "check")


def check_command(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.tools.check import check

    report = check(config_from(flags, "check"), sheet=flags.get("sheet"))
    write_json(flags, report)
    if report["failures"]:
        raise UserError(f"Training would fail: {'; '.join(report['failures'])}.")


def add_audit_flags(parser: Parser) -> None:
    add_output(parser, "--report", "FILE.html", "write a page of thumbnails to look through")
    add_output(
        parser, "--csv", "FILE.csv", "write a manifest with the suggestions beside the labels, to edit and train on"
    )
    add_json(parser)
    add_settings(parser, "audit")


def audit_command(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.tools.audit.audit import audit

    config = config_from(flags, "audit")
    write_json(flags, audit(config, report=flags.get("report"), csv=flags.get("csv")))


def add_pack_flags(parser: Parser) -> None:
    group = parser.add_argument_group(GROUP)
    add_output(group, "--output", "DIR", "the folder for the shards", required=True)
    for name, (default, setting) in PACK_SETTINGS.items():
        add_flag(group, name, setting, default)
    group.add_argument("--part", metavar="I/N", help="write only share I of N, counted from 0, for job arrays")
    add_json(parser)
    add_settings(parser, "pack")


def pack_command(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.tools.pack import pack

    options = {name: flags.pop(name) for name in (*PACK_SETTINGS, "part") if name in flags}
    write_json(flags, pack(config_from(flags, "pack"), flags["output"], **options))
