"""Inputs, random weights and the comparison that the oracle tests share."""

import numpy as np
import torch


def pictures(height, width=None):
    """Two images that differ at every scale, so that their logits differ too."""
    random, size = np.random.default_rng(0), (height, width or height)
    coarse = torch.nn.functional.interpolate(torch.tensor(random.uniform(40, 215, (2, 3, 3, 3))), size, mode="bicubic")
    return (coarse.permute(0, 2, 3, 1).numpy() + random.normal(0, 25, (2, *size, 3))).clip(0, 255).astype(np.uint8)


def as_input(images, mean, std):
    return torch.tensor((images / 255 - mean) / std, dtype=torch.float32).permute(0, 3, 1, 2).contiguous()


@torch.no_grad()
def randomise(model, inputs):
    """Random values everywhere. BatchNorm's lie near the true statistics, so the signal neither dies nor explodes."""
    torch.manual_seed(0)
    # EvoNorm subtracts no mean, so biases would pile up and drown the image.
    mean_bias = 0 if any("EvoNorm" in type(module).__name__ for module in model.modules()) else 0.2
    for name, values in model.named_parameters():
        if name.endswith(("res_scale1.scale", "res_scale2.scale", ".gain", "token_mixer.bn.weight")):
            values.uniform_(0.9, 1.1)  # these scale the main path, which must neither fade nor grow
        elif values.ndim > 1:
            values.normal_(0, (1.5 / values[0].numel()) ** 0.5)
        elif name.endswith("bias"):
            values.normal_(mean_bias, 0.1)
        else:
            values.uniform_(0.2, 0.5)
    model.eval()
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1
    if norms:
        model(inputs)
    for norm in norms:
        norm.running_mean += 0.1 * norm.running_var.sqrt() * torch.randn_like(norm.running_mean)
        norm.running_var *= torch.empty_like(norm.running_var).uniform_(0.9, 1.4)
    return model.eval()


def assert_same_logits(ours, theirs):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    scale = np.abs(theirs).max()
    assert np.abs(theirs[0] - theirs[1]).max() > 3e-3 * scale, "the logits hardly depend on the image"
    assert np.abs(ours - theirs).max() < 1e-4 * scale
