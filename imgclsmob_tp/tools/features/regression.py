"""The regression's earlier place."""

from imgclsmob_tp.training.regression import *  # noqa: F403
