"""Optional dependencies."""

import importlib
from types import ModuleType

from imgclsmob_tp.runtime.errors import UserError, how_to_install


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module of an extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UserError(f"{purpose} needs {module.partition('.')[0]}. {how_to_install(extra)}") from None
