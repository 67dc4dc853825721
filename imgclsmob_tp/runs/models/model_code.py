"""Running the user's own file of networks."""

import runpy
import sys
from pathlib import Path

from imgclsmob_tp.config import Config
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.outputs import protect
from imgclsmob_tp.runtime.tf_import import load_tensorflow


def run_model_code(config: Config) -> None:
    """Run the user's own file, so that its networks are registered."""
    if config.model_code is None:
        return
    path = Path(config.model_code).expanduser()
    if not path.is_file():
        raise UserError(f"--model-code {path} is not a file. Give the Python file that calls model_zoo.register.")
    protect(path)
    load_tensorflow()
    if (folder := str(path.absolute().parent)) not in sys.path:
        sys.path.append(folder)  # for the modules beside it
    runpy.run_path(str(path))
