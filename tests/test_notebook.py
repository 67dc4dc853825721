"""A real Jupyter kernel."""

import os

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT, user_environment

INTERRUPTED = """
import os, signal
from dataclasses import replace
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp

class Impatient(tp.Callback):
    def _trigger_step(self):
        if self.global_step == 3:
            os.kill(os.getpid(), signal.SIGINT)
            os.kill(os.getpid(), signal.SIGINT)

stopped = replace(config, save_dir="stopped", num_epochs=1)
imgclsmob_tp.train(stopped, callbacks=[Impatient()])
"""


def shown(cell, kind):
    return [output.data[kind] for output in cell.outputs if kind in output.get("data", {})]


def printed(cell):
    return "".join(output.get("text", "") for output in cell.outputs)


@pytest.mark.slow
def test_the_example_runs_and_an_interrupt_leaves_the_kernel_usable(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "tour.ipynb", 4)
    interrupted = nbformat.v4.new_code_cell(INTERRUPTED, metadata={"tags": ["raises-exception"]})
    resumed = nbformat.v4.new_code_cell("len(imgclsmob_tp.train(stopped).metrics)")
    notebook.cells += [interrupted, resumed]
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    NotebookClient(notebook, timeout=300).execute(env=user_environment(PYTHONPATH=paths, IPYTHONDIR=str(tmp_path)))

    scores = [float(shown(cell, "text/plain")[-1]) for cell in notebook.cells if ".score(" in cell.source]
    assert len(scores) == 2 and min(scores) > 0.9
    training = next(cell for cell in notebook.cells if "result = imgclsmob_tp.train" in cell.source)
    (table,) = (output for output in training.outputs if output.output_type == "execute_result")
    assert "top-1 error" in table.data["text/html"]
    assert "polyline" in table.data["text/html"]
    assert "images/s  0:" not in printed(training)  # the lines that stand in for a bar
    assert (
        len(shown(interrupted, "text/html")) == 1
    )  # the training's bar, since the earlier cells have hashed the files
    assert interrupted.outputs[-1].traceback == ["Stopped by SIGINT."]
    assert "Saved step" in printed(interrupted)
    assert shown(resumed, "text/plain")[-1] == "1"
