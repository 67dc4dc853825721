"""`imgclsmob-tp serve`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_settings, config_from
from imgclsmob_tp.web.listener import LOOPBACK
from imgclsmob_tp.web.serving import TOKEN_VARIABLE

_PORT = 8000


def add_flags(parser: Parser) -> None:
    parser.epilog = f"If the environment variable {TOKEN_VARIABLE} is set, clients must send it as a bearer token."
    about = f"the address to listen on; 0.0.0.0 opens the server to the network (default: {LOOPBACK})"
    parser.add_argument("--host", default=LOOPBACK, metavar="H", help=about)
    about = f"the port; 0 takes any free one (default: {_PORT})"
    parser.add_argument("--port", type=int, default=_PORT, metavar="N", help=about)
    # It runs a model as `predict` does, and reads no data set.
    add_settings(parser, "predict", without_group="data")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.web.serving.api import serve

    serve(config_from(flags, "predict"), flags["host"], flags["port"])
