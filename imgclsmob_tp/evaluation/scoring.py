"""Scoring a model on a source."""

from contextlib import closing

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.inference import Inference
from imgclsmob_tp.metrics.predictions import Predictions
from imgclsmob_tp.metrics.top_k import ErrorCounts
from imgclsmob_tp.runtime.logs import PROGRESS, log
from model_zoo.trace import Trace
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource


def score(
    config: Config, origin: WeightSource, info: ModelInfo, source: Source
) -> tuple[ErrorCounts, Predictions, Trace]:
    inference = Inference(config, origin, info, source)
    log.info("Scoring %s from %s on %s images of %s", info.name, origin.label, f"{len(source):,}", source.name)
    log.info("%s", inference)
    counts, verdicts = ErrorCounts(config.top_ks), Predictions(len(source))
    with closing(inference.outputs("scoring")) as outputs:
        for number, (batch, logits, _) in enumerate(outputs, start=1):
            for _, message in batch.unreadable:
                log.warning("Skipping a validation image that cannot be read: %s", message)
            counts.add(logits, batch.labels)
            verdicts.add(batch.tag, logits, batch.labels)
            if number % (config.log_interval * config.towers) == 0:
                log.log(PROGRESS, "scored %d/%d", counts.samples + counts.skipped, len(source))
    counts.check(source)
    return counts, verdicts, inference.traced
