"""What `auto` is asked for: the data and its parts, and the settings under which each candidate is made."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from imgclsmob_tp.config import SETTINGS, Config
from imgclsmob_tp.data.cases import sample_of_cases
from imgclsmob_tp.data.images.mirroring import MirrorTest
from imgclsmob_tp.data.images.proportions import Proportions
from imgclsmob_tp.data.part_names import TEST, TRAIN, VAL
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.data.views import Subset, fixed_sample
from imgclsmob_tp.models.agreement import sample_pixels
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.names import DEFAULT_BACKBONE
from imgclsmob_tp.models.resolve import Purpose, resolve_model
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.text import digest
from imgclsmob_tp.tools.auto.candidates import LEAST_SIDE, NETWORKS, USUAL_SIDE, Candidate, Network
from imgclsmob_tp.tools.probe import Probe

_VAL_FRACTION, _LEAST_VAL_FRACTION = 0.2, 0.1
_ENOUGH_FOR_FINALS, _ENOUGH_TO_REPORT = 200, 5000
_FOLDS_FOR_FINALS, _MOST_FOR_FINALS = 2, 1000  # of the validation part's five
_READING_SECONDS = 1  # weights that take longer are being downloaded
_WEIGHTS = ("model", "use_pretrained", "resume")
_OF_ONE_START = ("minutes", "save_dir", "log_interval", "cache_gb", "batch_size", "top_k")


class Task:
    """Making one reads and splits the data, and refuses what `probe` would."""

    def __init__(self, config: Config, is_wanted: Callable[[Network], bool]) -> None:
        """The first network that `is_wanted` reads the data, so that no other is downloaded for that."""
        self.config, self.given = config, config.given()
        self._began, self.unavailable = time.monotonic(), set[str]()
        self._fetched: tuple[Network, Model] | None = None
        self.networks = {each.title: each for each in ([self._given_network()] if self.has_own_network else NETWORKS)}
        in_order = sorted(self.networks.values(), key=lambda each: 0 if is_wanted(each) else each.megabytes)
        if not (network := next(filter(self.weights, in_order), None)):
            raise UserError(
                "None of auto's networks can be downloaded. Connect this machine, or name weights that it has with "
                "--model FOLDER or --resume FILE."
            )
        self._split = self._chosen_split(network)
        self.first_design = Candidate(network.title, self.first_side(network), self.resize_modes[0])
        self.probe = self.probe_of(self.first_design)
        usual = next((each for each in in_order if each.weights.get("model") == DEFAULT_BACKBONE), None)
        if self.probe.has_one_class and usual and is_wanted(usual) and self.weights(usual):
            self.first_design = replace(self.first_design, network=usual.title, side=self.first_side(usual))
        self.train, self.val = self.probe.parts[TRAIN], self.probe.parts[VAL]
        self.reported_part = TEST if TEST in self.probe.parts else VAL

    @property
    def has_own_network(self) -> bool:
        return bool(self.config.model or self.config.resume)

    @property
    def resize_modes(self) -> tuple[str | None, ...]:
        """Whole images come first, since a crop may cut off what decides the label."""
        is_fixed = self.given.keys() & {"resize_mode", "resize_inv_factor"}
        return (None,) if is_fixed else ("whole", "crop")

    def elapsed(self) -> float:
        """Seconds, without those of downloads."""
        return time.monotonic() - self._began

    def is_small(self, candidate: Candidate) -> bool:
        return self.networks[candidate.network].is_small

    def first_side(self, network: Network) -> int:
        return self.config.input_size or network.first_side

    def identity(self, format: str | None) -> str:
        """Of all that decides which model is the best."""
        shaping = {
            name: value
            for name, value in self.given.items()
            if name not in _OF_ONE_START and SETTINGS[name].group != "hardware"
            if SETTINGS[name].shapes_result or SETTINGS[name].group != "data"
        }
        own_weights = self.probe.backbone.digest.hex() if self.has_own_network else ""
        return digest(self.probe.data_digest(), repr(sorted(shaping.items())), own_weights, format or "")

    def weights(self, network: Network) -> Model | None:
        """None, with a word, where they cannot be had. The network is then `unavailable`."""
        if self._fetched and self._fetched[0] == network:
            return self._fetched[1]
        try:
            self._fetched = None if network.title in self.unavailable else (network, self._fetch(network.weights))
        except UserError as error:
            log.warning("%s is skipped. %s", network.title, error)
            self.unavailable.add(network.title)
            return None
        return self._fetched and self._fetched[1]

    def probe_of(self, candidate: Candidate) -> Probe:
        start = self.weights(self.networks[candidate.network])
        assert start is not None
        return Probe.of(Config(**self.settings("probe", candidate)), start)

    def settings(self, command: str, candidate: Candidate) -> dict[str, Any]:
        """Those of the user's that a command takes, with the candidate's network and input."""
        chosen = {**self.networks[candidate.network].weights, **candidate.input_settings()}
        chosen |= {"train_samples": candidate.samples} if candidate.samples else {}
        return self.passed_on(command) | chosen

    def passed_on(self, command: str) -> dict[str, Any]:
        given = {name: value for name, value in self.given.items() if name not in (*_WEIGHTS, "save_dir")}
        return {name: value for name, value in (given | self._split).items() if command in SETTINGS[name].commands}

    def for_trained_model(self, command: str) -> dict[str, Any]:
        """Its record has the input's settings."""
        kept = {name: value for name, value in self.passed_on(command).items() if SETTINGS[name].group != "model"}
        kept.pop("flip", None)
        return kept | ({"model_code": self.config.model_code} if self.config.model_code else {})

    @cached_property
    def finals(self) -> Source:
        """The images that judge a fine-tuning, which cannot be cross-validated. None of them is reported on."""
        images = self.val
        if self.reported_part == VAL:
            rows = np.flatnonzero(Folds.of(images).numbers < _FOLDS_FOR_FINALS)
            images = Subset(images, rows, f"a part of {images.name}")
        return (sample_of_cases if self.probe.model.record.pooling else fixed_sample)(images, _MOST_FOR_FINALS)

    @cached_property
    def proportions(self) -> Proportions:
        return Proportions.measure(self.train, self.probe.model.info.preprocessing.bands)

    @cached_property
    def decoding_seconds(self) -> float:
        """For one image, with all cores at work."""
        began = time.monotonic()
        pixels = sample_pixels(self.train, self.probe.model.info.preprocessing)
        return (time.monotonic() - began) / len(pixels) / machine.cores()

    def safe_flip(self, may_turn_over: bool) -> str:
        """Photos of things that have an up are best left upright, even where turning them keeps their labels."""
        model = self.probe.model
        if model.record.flip != "horizontal" or not may_turn_over or self.config.flip not in (None, "auto"):
            return model.record.flip or "none"
        is_safe = not MirrorTest.of(self.train, model.info.preprocessing.to_rgb).swapped_classes("vertical")
        return "both" if is_safe else "horizontal"

    def _given_network(self) -> Network:
        model = self._fetch({name: self.given[name] for name in _WEIGHTS if name in self.given})
        assert model.names is not None
        names = {name: value for name in _WEIGHTS if (value := getattr(model.names, name))}
        side = min(USUAL_SIDE, round(math.sqrt(math.prod(model.info.preprocessing.tile_size))))
        patch = 14 if "patch14" in model.info.name else min(16, max(1, side // 8))
        sides = {"first_side": side, "patch": patch, "least_side": LEAST_SIDE}
        network = Network(model.info.name, names, megabytes_of(model), 1, **sides)
        self._fetched = network, model
        return network

    def _fetch(self, names: Mapping[str, Any]) -> Model:
        began = time.monotonic()
        try:
            model = resolve_model(Config(**names, model_code=self.config.model_code), Purpose.FEATURES)
            assert model.weights.read is not None
            arrays = model.weights.read()
        finally:
            self._began += max(0, time.monotonic() - began - _READING_SECONDS)
        return replace(model, weights=replace(model.weights, read=lambda: dict(arrays)))

    def _chosen_split(self, network: Network) -> dict[str, float]:
        """Where a test part gives the figure, validation only judges fine-tunings, and so takes fewer images."""
        data = resolve_data(self.config, self.weights(network))
        if data.rule or data.has(VAL) or not data.has(TRAIN):
            return {}
        count = len(pool := data.open(TRAIN, lazy=False))
        wanted = _ENOUGH_TO_REPORT / count
        if (len(pool.classes) > 1 or pool.targets.is_named) and data.open_test(
            pool.classes, data.numbers, is_logged=False
        ):
            wanted = min(wanted, max(_LEAST_VAL_FRACTION, _ENOUGH_FOR_FINALS / count))
        fraction = float(f"{min(_VAL_FRACTION, wanted):.1g}")
        log.info("There is no validation part, so --val-fraction %g holds one out.", fraction)
        return {"val_fraction": fraction}


def megabytes_of(model: Model) -> float:
    assert model.weights.read is not None
    return 4e-6 * sum(array.size for array in model.weights.read().values())
