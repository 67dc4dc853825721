"""Running an export in a process of its own, where nothing that the conversion loaded or set can hide a fault."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from imgclsmob_tp.models.exports.formats import format_named
from imgclsmob_tp.models.exports.formats.format import Format
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import RunError

_INPUTS, _OUTPUTS = "inputs.npz", "outputs.npz"


def run_in_fresh_process(format: Format, draft: Path, inputs: Arrays) -> Arrays:
    np.savez(draft.with_name(_INPUTS), allow_pickle=False, **inputs)
    # Without this package's choice of kernels, as a user's process would be.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    environment |= {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-m", __name__, format.name, str(draft)]
    done = subprocess.run(command, capture_output=True, env=environment)
    if done.returncode:
        errors = re.findall(r"^[\w.]+Error: .*", done.stderr.decode(errors="replace"), re.MULTILINE | re.DOTALL)
        reason = " ".join(errors[0].split())[:400] if errors else f"status {done.returncode}"
        raise RunError(f"{format.runtime} cannot run the export, so nothing was written: {reason}")
    with np.load(draft.with_name(_OUTPUTS)) as results:
        return dict(results)


if __name__ == "__main__":
    path = Path(sys.argv[2])
    outputs = format_named(sys.argv[1]).run_for_check(path, dict(np.load(path.with_name(_INPUTS))))
    np.savez(path.with_name(_OUTPUTS), allow_pickle=False, **outputs)
