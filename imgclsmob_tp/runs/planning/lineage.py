"""What a run's first weights and its teacher have learnt from, which decides what the run may validate on."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.part_names import VAL
from imgclsmob_tp.data.splits.held_out import continuing, fingerprints, starting_from
from imgclsmob_tp.data.splits.history import History
from imgclsmob_tp.data.splits.split_rule import RULE_VERSION
from imgclsmob_tp.runs.planning.run_inputs import RunInputs
from imgclsmob_tp.runs.planning.teacher_plan import teacher_history
from imgclsmob_tp.runs.storage.checkpoint import Checkpoint
from imgclsmob_tp.runtime.errors import UserError
from model_zoo.weights.model_file import read_info


def with_history(inputs: RunInputs, config: Config, checkpoint: Checkpoint | None) -> RunInputs:
    """`inputs` with the run's history, and with nothing in validation that the run learns from."""
    if inputs.own_model or config.fake_data:
        return inputs
    training, owner = (checkpoint.info.training if checkpoint and checkpoint.info else {}), "the run's checkpoint"
    if "history" in training:
        earlier = History.read(training, owner)
    elif checkpoint:  # a run from before histories keeps its split
        earlier = replace(History.read(training, owner), is_complete=not config.resume, version=1)
    else:
        earlier, owner = _history_of_first_weights(config), " or ".join(filter(None, (config.resume, config.teacher)))
        earlier = earlier.with_teacher(teacher_history(config)) if config.teacher else earlier
    if inputs.data is None:  # a DataFlow's images are not known
        return replace(inputs, history=History(earlier.trained_on, is_complete=False))
    if "history" not in training:
        data, history = starting_from(inputs.data, earlier, owner, earlier.version if checkpoint else RULE_VERSION)
    else:
        data, history = continuing(inputs.data, earlier), earlier
        taught = earlier.with_teacher(teacher_history(config)) if config.teacher else earlier
        has_new_teacher = earlier.version > 1 and len(taught.trained_on) > len(earlier.trained_on)
        if config.allow_changes and (has_new_teacher or fingerprints(data) != (earlier.train, earlier.val)):
            data, history = starting_from(inputs.data, taught, owner)
    val = data.parts[VAL] if inputs.val else None
    return replace(inputs, train_size=len(data.train), train=data.train, val=val, data=data, history=history)


def _history_of_first_weights(config: Config) -> History:
    training = {}
    with suppress(UserError):  # another library's file, or one that the plan will refuse
        training = read_info(Path(config.resume).expanduser()).training if config.resume else {}
    return History.read(training, str(config.resume))
