"""What an upgrade of TensorFlow can break, by name."""

import ast
import importlib
import inspect

import pytest

from imgclsmob_tp.training.engine.compat.tensorpack_import import HookedSession
from tests.support import ROOT

PRIVATE_IMPORTS = ROOT / "model_zoo" / "kernels" / "tf_private.py"


def private_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom | ast.Import):
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                if name.startswith(("tensorflow.python", "tensorflow.core", "tensorflow._api")):
                    yield name


def test_one_module_has_all_the_private_imports():
    sources = [path for package in ("imgclsmob_tp", "model_zoo") for path in (ROOT / package).rglob("*.py")]
    assert [path for path in sources if any(private_imports(path))] == [PRIVATE_IMPORTS]


@pytest.mark.parametrize("name", list(private_imports(PRIVATE_IMPORTS)))
def test_each_private_name_is_still_there(name):
    module, _, member = name.rpartition(".")
    assert hasattr(importlib.import_module(module), member), f"{name} has moved: mend {PRIVATE_IMPORTS.name}"


def test_the_private_session_that_tensorpack_imports_is_still_there():
    assert list(inspect.signature(HookedSession).parameters) == ["sess", "hooks"], "mend LaneTrainer.initialize_hooks"
