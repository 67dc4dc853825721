"""TensorFlow's SavedModel, which can also decode and resize image files by itself."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from imgclsmob_tp.models.exports.description import DESCRIPTION_FILE, MOST_DESCRIPTION_BYTES
from imgclsmob_tp.models.exports.formats.format import Format, RunExport, columns_among, in_batches, timed_outputs
from imgclsmob_tp.models.input_columns import rows_of
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.text import read_text
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.targets.pooling import CASE_PREFIX
from imgclsmob_tp.targets.targets import Targets
from model_zoo.calibration import UNKNOWN_LABEL
from model_zoo.weights.classes import readable_name
from model_zoo.weights.model_file import ModelInfo

if TYPE_CHECKING:
    from imgclsmob_tp.models.exports.graphs.conversion import Conversion
    from model_zoo.scope import Tensor

_DESCRIPTION = f"assets/{DESCRIPTION_FILE}"


class SavedModel(Format):
    name, noun, runtime = "savedmodel", "a SavedModel", "TensorFlow"
    is_folder = True

    def check_size(self, info: ModelInfo, shapes: list[tuple[int, ...]]) -> None:
        from imgclsmob_tp.models.exports.graphs.conversion import is_large_matrix

        super().check_size(info, [shape for shape in shapes if not is_large_matrix(shape)])

    def write(self, model: Conversion, path: Path) -> None:
        import tensorflow as tf

        from imgclsmob_tp.models.exports.graphs.preprocessing import preprocess_encoded
        from imgclsmob_tp.runtime import tf_ops

        info, targets, module = model.info, Targets.of(model.info), model.module(model.large_matrices())
        description = path.with_name(DESCRIPTION_FILE)
        description.write_text(json.dumps(model.description(), indent=2))
        module.description = tf.saved_model.Asset(str(description))

        def classify(images: Tensor, *columns: Tensor) -> dict[str, Tensor]:
            scores = dict(module.scores(images, *columns))
            units = [unit for unit in ("", CASE_PREFIX) if f"{unit}logits" in scores]
            prefixes = [unit + prefix for unit in units for prefix in targets.prefixes]
            parts = [part for unit in units for part in targets.split(scores[f"{unit}logits"])]
            for prefix, (target, logits) in zip(prefixes, parts, strict=True):
                if target.classes:
                    best = tf.argmax(target.ranking(tf_ops, logits), 1)
                    scores[f"{prefix}label"] = tf.gather(target.classes, best)
                    scores[f"{prefix}name"] = tf.gather([*map(readable_name, target.classes)], best)
            if info.answers_by_gate:
                scores |= {key: tf.where(scores["unknown"], UNKNOWN_LABEL, scores[key]) for key in ("label", "name")}
            return scores

        def preprocess(encoded: Tensor) -> dict[str, Tensor]:
            return {"images": preprocess_encoded(encoded, info.preprocessing)}

        def classify_bytes(encoded: Tensor, *columns: Tensor) -> dict[str, Tensor]:
            return classify(preprocess(encoded)["images"], *columns)

        encoded = tf.TensorSpec((None,), tf.string, "encoded")
        functions: dict[str, Any] = {
            "serving_default": (classify, [model.images(), *model.columns()]),
            "serving_bytes": (classify_bytes, [encoded, *model.columns()]),
            "preprocess": (preprocess, [encoded]),
        }
        if info.preprocessing.to_rgb.is_stack:  # TensorFlow has no op that decodes a TIFF
            del functions["serving_bytes"], functions["preprocess"]
        signatures = {name: tf.function(each, specs, autograph=False) for name, (each, specs) in functions.items()}
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(path), signatures, options)

    def recognises(self, path: Path) -> bool:
        return (path / "saved_model.pb").is_file() and not (path / "config.yaml").exists()

    def is_earlier_export(self, folder: Path, files: set[str]) -> bool:
        expected = {"saved_model.pb", "fingerprint.pb", _DESCRIPTION}
        return _DESCRIPTION in files and all(name.startswith("variables/") for name in files - expected)

    def stored_description(self, path: Path) -> dict[str, Any]:
        file = path / _DESCRIPTION
        return json.loads(read_text(file, MOST_DESCRIPTION_BYTES)) if file.exists() else {}

    def load(self, path: Path) -> RunExport:
        load_tensorflow()
        model = _restored(path)
        images, *_ = model.signatures["serving_default"].structured_input_signature[1].values()
        return in_batches(partial(_call, model, "serving_default"), images.shape[0])

    def run_for_check(self, path: Path, inputs: Arrays) -> Arrays:
        """TensorFlow is imported as a user's program would, without our choice of kernels."""
        model, encoded = _restored(path), np.array([inputs["encoded"].tobytes()], object)
        outputs = timed_outputs(partial(_call, model, "serving_default"), inputs["images"], **columns_among(inputs))
        outputs = {name: value for name, value in outputs.items() if value.dtype != object}
        if "preprocess" not in model.signatures:
            return outputs
        return outputs | {
            "decoded": _call(model, "preprocess", encoded)["images"],
            "decoded_logits": _call(model, "serving_bytes", encoded, **rows_of(columns_among(inputs), slice(1)))[
                "logits"
            ],
        }


def _restored(path: Path) -> Any:
    import tensorflow as tf

    from imgclsmob_tp.models.exports.graphs.side_effects import refuse_side_effects

    refuse_side_effects(path)
    with tf.device("/device:CPU:0"):
        return tf.saved_model.load(str(path))


def _call(model: Any, signature: str, batch: np.ndarray, /, **columns: np.ndarray) -> Arrays:
    import tensorflow as tf

    function = model.signatures[signature]
    (first,) = function.structured_input_signature[1].keys() - columns.keys()
    with tf.device("/device:CPU:0"):
        inputs = {name: tf.constant(values) for name, values in {first: batch, **columns}.items()}
        return {name: value.numpy() for name, value in function(**inputs).items()}
