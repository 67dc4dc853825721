"""What calibration adds to a model: a temperature, decision thresholds, and a gate for images of no known kind."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np

UNKNOWN_LABEL = "unknown"  # a one-class model's other answer

_LEVELS = 127  # references are kept in 8 bits, which moves a cosine by about 0.001


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)


@dataclass(frozen=True)
class Gate:
    """An image's score is 1 less its mean cosine with the nearest training features (Sun et al., arXiv:2204.06507)."""

    threshold: float  # an image above it is unknown
    # The references, as rows of int8. An export and an ensemble have none, since they give the score as an output.
    packed: bytes = b""
    width: int = 0
    neighbours: int = 0
    # Where its verdict is the model's whole answer, what it judges: the "image", or its "patches". For patches it has
    # no references, since the network's head gives the score.
    judges: str = ""

    def __post_init__(self) -> None:
        if self.judges not in ("", "image", "patches"):
            raise ValueError("the gate is of an unknown kind")

    @classmethod
    def of(cls, references: np.ndarray, neighbours: int) -> Gate:
        levels = _LEVELS * references / np.maximum(np.abs(references).max(axis=1, keepdims=True), 1e-12)
        return cls(math.inf, np.round(levels).astype(np.int8).tobytes(), references.shape[1], neighbours)

    @cached_property
    def references(self) -> np.ndarray:
        return unit_vectors(np.frombuffer(self.packed, np.int8).reshape(-1, self.width).astype(np.float32))

    def scores(self, features: np.ndarray) -> np.ndarray:
        cosines = unit_vectors(features) @ self.references.T
        return 1 - np.partition(cosines, -self.neighbours, axis=1)[:, -self.neighbours :].mean(axis=1)


@dataclass(frozen=True)
class Acceptance:
    """An answer above `confidence` needs no check: the error among such answers was shown to be at most `max_error`."""

    confidence: float
    max_error: float
    share: float  # of the held-out images, those that were accepted

    def __post_init__(self) -> None:
        if not all(0 <= value <= 1 for value in astuple(self)):
            raise ValueError("the rule for accepting answers is out of range")


@dataclass(frozen=True)
class Calibration:
    temperature: Any = 1  # the model's logits are divided by it: a number, or with named targets a list of one for each
    # A class is chosen where its probability is above its threshold. Two exclusive classes have one, the second's.
    thresholds: tuple[float, ...] = ()
    gate: Gate | None = None
    acceptance: Acceptance | None = None

    def offsets(self, classes: int) -> np.ndarray:
        """Added to the logits, these turn the thresholds into the usual rule: the largest, or each one above 0."""
        offsets, thresholds = np.zeros(classes, np.float32), np.array(self.thresholds)
        offsets[classes - len(thresholds) :] = np.log1p(-thresholds) - np.log(thresholds)
        return offsets

    def to_json(self) -> dict[str, Any]:
        described: dict[str, Any] = self.summary()
        if self.gate:
            references = base64.b64encode(self.gate.packed).decode()
            described |= {"references": references, "width": self.gate.width, "neighbours": self.gate.neighbours}
        return described

    def summary(self) -> dict[str, Any]:
        """All but the gate's references."""
        threshold = self.gate.threshold if self.gate else None
        summary = {"temperature": self.temperature, "thresholds": list(self.thresholds), "unknown_threshold": threshold}
        if self.gate and self.gate.judges:
            summary["judges"] = self.gate.judges
        return summary | ({"acceptance": asdict(self.acceptance)} if self.acceptance else {})

    @classmethod
    def from_json(cls, described: Mapping[str, Any], classes: int) -> Calibration:
        """Raises ValueError, KeyError or TypeError if it is damaged."""
        gate = None
        if described["unknown_threshold"] is not None:
            packed = base64.b64decode(described["references"], validate=True)
            sizes = int(described["width"]), int(described["neighbours"])
            gate = Gate(float(described["unknown_threshold"]), packed, *sizes, described.get("judges", ""))
            if gate.judges != "patches" and not 1 <= gate.neighbours <= len(gate.references):
                raise ValueError("the gate has too few references")
        temperature, thresholds = np.array(described["temperature"], float), tuple(map(float, described["thresholds"]))
        is_sound = temperature.shape in ((), (classes,)) and ((temperature > 0) & (temperature < math.inf)).all()
        if not (is_sound and len(thresholds) <= classes and all(0 < each < 1 for each in thresholds)):
            raise ValueError("the temperature or a threshold is out of range")
        acceptance = Acceptance(**described["acceptance"]) if described.get("acceptance") else None
        return cls(temperature.tolist(), thresholds, gate, acceptance)
