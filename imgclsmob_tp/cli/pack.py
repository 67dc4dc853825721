"""`imgclsmob-tp pack`."""

import re
from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_flag, add_json, add_output, add_settings, settings_from, write_json
from imgclsmob_tp.config import Config
from imgclsmob_tp.config.setting import NOT_NEGATIVE, POSITIVE, Rule, Setting
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import printable
from imgclsmob_tp.runtime.outputs import declare_output

_GROUP = "packing"
_QUALITY = Rule(lambda value: 1 <= value <= 100, "from 1 to 100")
# fmt: off
_OWN: dict[str, tuple[Any, Setting]] = {
    "format": ("webdataset", Setting(str, _GROUP, "the shards' format", choices=("webdataset", "tfrecord"))),
    "short_side": (None, Setting(int, _GROUP, "scale larger images down to this shorter side", "N", rule=POSITIVE)),
    "encoding": ("original", Setting(str, _GROUP, "original keeps a file's bytes unless it is scaled, then uses JPEG; "
                                     "raw needs no decoding", choices=("original", "jpeg", "raw"))),
    "quality": (90, Setting(int, _GROUP, "of the JPEGs that are written", "N", rule=_QUALITY)),
    "shard_size": (1000, Setting(int, _GROUP, "the most images in a shard", "N", rule=POSITIVE)),
    "seed": (0, Setting(int, _GROUP, "decides the shuffle", "N", rule=NOT_NEGATIVE)),
}
# fmt: on


def add_flags(parser: Parser) -> None:
    group = parser.add_argument_group(_GROUP)
    add_output(group, "--output", "DIR", "the folder for the shards", required=True)
    for name, (default, setting) in _OWN.items():
        add_flag(group, name, setting, default)
    group.add_argument("--part", metavar="I/N", help="write only share I of N, counted from 0, for job arrays")
    add_json(parser)
    add_settings(parser, "pack")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.data.pack import PackSettings, pack
    from imgclsmob_tp.data.shards.description import INFO
    from imgclsmob_tp.data.splits.opened_data import open_data
    from imgclsmob_tp.runs.models.input_settings import rgb_conversion, with_packed_settings
    from imgclsmob_tp.runtime import machine
    from imgclsmob_tp.runtime.logs import log

    own = {
        name: setting.checked(name, flags.pop(name)) if name in flags else default
        for name, (default, setting) in _OWN.items()
    }
    config = Config(**settings_from(flags, "pack"))
    config.check_combination()
    share, output = _share(flags.get("part", "0/1")), flags["output"]
    declare_output("--output", output, is_folder=True)
    declare_output("--output", output / INFO)
    workers = machine.worker_count(config.num_data_workers)
    opened = open_data(config.data, lazy=False)
    test = opened.open_test(opened.classes, opened.numbers)
    parts = opened.parts | ({"test": test} if test else {})
    first = next(iter(parts.values()))
    to_rgb = rgb_conversion(with_packed_settings(config, first), lambda: first)
    result = pack(parts, output, PackSettings(**own), share, workers, to_rgb, config.group_column)
    for message in result["skipped"]:
        log.warning("Left out an image that cannot be read: %s", printable(message))
    is_done = result["shards_done"] == result["shards"]
    outlook = f"Train on them with --data-dir {output}." if is_done else "The other parts write the rest."
    log.info(
        f"{result['shards_done']} of {result['shards']} shards are done, with {result['samples']:,} images. {outlook}"
    )
    log.info("Left out %s images that cannot be read.", f"{len(result['skipped']):,}")
    write_json(flags, result)


def _share(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise UserError(f"--part must be I/N with I from 0 to N-1, such as 0/4, not {text!r}.")
    return int(match[1]), int(match[2])
