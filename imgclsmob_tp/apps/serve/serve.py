"""Starting the server. It loads without the `serve` extra, so that it can say how to install it."""

import os
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NoReturn

from imgclsmob_tp.apps.listener import Listener
from imgclsmob_tp.apps.serve import TOKEN_VARIABLE
from imgclsmob_tp.apps.serve.served_model import ServedModel
from imgclsmob_tp.config import Config
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.models.cases import with_pool_groups
from imgclsmob_tp.models.inputs import with_inputs
from imgclsmob_tp.models.predictor import Predictor
from imgclsmob_tp.models.resolve import resolve_model
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.extras import require
from imgclsmob_tp.runtime.logs import log

_MOST_DEFAULT_DECODERS = 8  # each may hold an image of the largest size


def serve(config: Config, host: str, port: int) -> None:
    """It returns once SIGTERM or Ctrl-C has come, and the requests in flight are answered."""
    for module in ("prometheus_client", "python_multipart"):
        require(module, "serve", "serve")
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise UserError(f"{TOKEN_VARIABLE} has characters that cannot be sent in a header. Use letters and digits.")
    with Listener("serve", port, host) as listener, served_model(config) as model:
        from imgclsmob_tp.apps.serve.app import make_app
        from imgclsmob_tp.apps.serve.classifier import Classifier
        from imgclsmob_tp.apps.serve.limits import Limits

        if not token and not listener.is_loopback:
            log.warning(
                "The server is open to the network without a token, so anyone who reaches port %d can use the model. "
                "Set the environment variable %s.",
                listener.port,
                TOKEN_VARIABLE,
            )
        default = min(machine.cores(), _MOST_DEFAULT_DECODERS)
        decoders = max(1, default if config.num_data_workers is None else config.num_data_workers)
        with Classifier(model, Limits(), decoders) as classifier:
            about = "Serving {model} through {runtime}, in batches of up to {batch_size}, at"
            listener.run(make_app(classifier, token, listener.is_loopback), about.format_map(model.description()))


def served_model(config: Config) -> AbstractContextManager[ServedModel]:
    model = with_inputs(
        with_pool_groups(resolve_model(config), config.pool_groups), config.inputs, _no_images_to_measure
    )
    model.require_head()
    data = resolve_data(replace(config, decimal="point"), model)  # as a browser sends a number, in any language
    return ServedModel.open(Predictor(model, config.hardware), config.top_ks[-1], data)


def _no_images_to_measure() -> NoReturn:
    raise UserError("--pixel-range auto measures a data set, and serve has none. Give it as LOW,HIGH.")
