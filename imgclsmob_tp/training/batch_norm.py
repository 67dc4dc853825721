"""What becomes of BatchNorm in a lane of very few images, and the rate that a backbone can bear without it."""

from dataclasses import replace
from typing import Any

from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.formats.checkpoint import Checkpoint
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import counted, log
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.training.schedule import default_rate
from model_zoo.weights.model_file import ModelInfo

_LEAST_BATCH_SIZE = 4  # below it, trained statistics serve better than a lane's own


def batch_norm_settings(
    request: Settings, settings: Settings, info: ModelInfo, global_batch: int, checkpoint: Checkpoint | None
) -> dict[str, Any]:
    """The values of `freeze` and `backbone_lr_scale`. `settings` has the batch size and the rate worked out."""
    if checkpoint and checkpoint.run.identity["batch_size"] == settings.batch_size:
        asked, identity = {*request.asked(), *checkpoint.run.request.asked}, checkpoint.run.identity
        return {name: identity[name] for name in {"freeze", "backbone_lr_scale"} & identity.keys() - asked}
    is_trained = bool(request.use_pretrained or request.resume)
    holds = not request.fake_data and _must_hold(request, settings.batch_size or 0, info, is_trained)
    values: dict[str, Any] = {"freeze": "bn"} if holds else {}
    has_recipes_rate = request.freeze == "bn" and request.lr and "lr" not in request.asked()
    if (holds or has_recipes_rate) and is_trained and "backbone_lr_scale" not in request.asked():
        # Live statistics undo what a high rate does to the scale of the activations. Held ones let it run away.
        share = default_rate(request.optimizer_name, global_batch, pretrained=False) / (settings.lr or 1)
        if share < request.backbone_lr_scale and (holds or _has_live_norms(replace(request, freeze="none"), info)):
            values["backbone_lr_scale"] = float(f"{share:.3g}")
    if holds:
        undo = f"--batch-size {_LEAST_BATCH_SIZE}" + (" or --freeze none" if settings.batch_size != 1 else "")
        log.info(
            f"BatchNorm cannot normalise {counted(settings.batch_size or 0, 'image')} at a time, so it keeps its "
            f"trained statistics, as with --freeze bn. To train them, give {undo}."
        )
    if share := values.get("backbone_lr_scale", 0):
        log.info(f"With fixed statistics the backbone needs a lower rate, so its --backbone-lr-scale is {share:g}.")
    return values


def _must_hold(request: Settings, batch_size: int, info: ModelInfo, is_trained: bool) -> bool:
    # The body normalises over all the tiles of a batch, and a head with `head_stages` over its images.
    if batch_size * (1 if "head_stages" in info.options else info.preprocessing.tile_count) >= _LEAST_BATCH_SIZE:
        return False
    may_hold = is_trained and request.freeze == "none" and "freeze" not in request.asked()
    if not (may_hold or batch_size == 1) or not _has_live_norms(request, info):
        return False
    if may_hold:
        return True
    other = "--freeze bn" if is_trained else "start from trained weights, or take a network without BatchNorm"
    raise UserError(
        f"The BatchNorm of {info.name} cannot learn from one image at a time, and --accum-steps does not help, since "
        f"each pass is normalised alone. Give --batch-size {_LEAST_BATCH_SIZE} or more, with --grad-checkpointing if "
        f"memory is short, or {other}."
    )


def _has_live_norms(request: Settings, info: ModelInfo) -> bool:
    """Whether any layer would normalise by a lane's own statistics."""
    if request.freeze == "bn":
        return False
    load_tensorflow()
    from model_zoo.forward import HEAD
    from model_zoo.trace import trace

    trained = f"{HEAD}/" if request.freeze == "backbone" else ""
    return any(name.startswith(trained) and name.endswith("moving_mean") for name in trace(info).variables)
