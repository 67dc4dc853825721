"""L-BFGS (Nocedal and Wright, Numerical Optimization, chapter 7), for smooth convex functions.

It takes a preconditioner, which SciPy's does not. That matters here: features are strongly correlated.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

_MEMORY = 10
_MOST_STEPS, _MOST_HALVINGS = 200, 12
_SUFFICIENT_DECREASE = 1e-4


def minimise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    precondition: Callable[[np.ndarray], np.ndarray],
    tolerance: float,
) -> np.ndarray:
    """`objective` gives a value and its gradient. It ends when a step promises under `tolerance` of the value."""
    point, (value, gradient) = start, objective(start)
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    for _ in range(_MOST_STEPS):
        direction = -_times_inverse_hessian(gradient, history, precondition)
        slope = float(np.vdot(gradient, direction))
        if history and -slope <= tolerance * value:
            break
        for halvings in range(_MOST_HALVINGS):
            step = direction / 2**halvings
            next_value, next_gradient = objective(point + step)
            if next_value <= value + _SUFFICIENT_DECREASE * slope / 2**halvings:
                break
        else:  # rounding hides any further gain
            break
        change = next_gradient - gradient
        if (curvature := float(np.vdot(step, change))) <= 0:
            break
        history.append((step, change, curvature))
        point, value, gradient = point + step, next_value, next_gradient
    return point


def _times_inverse_hessian(
    vector: np.ndarray,
    history: deque[tuple[np.ndarray, np.ndarray, float]],
    precondition: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    factors = []
    for step, change, curvature in reversed(history):
        factors.append(np.vdot(step, vector) / curvature)
        vector = vector - factors[-1] * change
    vector = precondition(vector)
    if history:
        _, change, curvature = history[-1]
        vector *= curvature / np.vdot(change, precondition(change))
    for step, change, curvature in history:
        vector += (factors.pop() - np.vdot(change, vector) / curvature) * step
    return vector
