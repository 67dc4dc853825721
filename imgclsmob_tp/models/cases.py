"""Whether a model answers for each image, or for each case of several images."""

from collections.abc import Mapping
from dataclasses import replace

from imgclsmob_tp.formats.record import Pooling
from imgclsmob_tp.models.ensemble import without_promises
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.targets.pooling import MEAN_ANSWER


def with_pool_groups(model: Model, pool_groups: bool | None) -> Model:
    """The model as a command runs it under --pool-groups or --no-pool-groups. Without either, it is as it was made."""
    if pool_groups is None or pool_groups == bool(model.record.pooling) or not model.info.classes:
        return model
    if model.info.has_one_class:
        raise UserError(
            f"{model.label} has one class, and its threshold is for single images. A mean over a group would hide the "
            "one view with a defect. Leave out --pool-groups."
        )
    model = without_promises(model, "without --pool-groups" if pool_groups else "with --pool-groups")
    pooling: Mapping[str, Pooling] = {target.name: MEAN_ANSWER for target in model.targets} if pool_groups else {}
    # The shares of its answers at calibration were those of the other unit.
    return replace(model, record=replace(model.record, pooling=pooling, calibration_answers={}))
