"""Save one tower's compiled training step as StableHLO, for run_step.py on a machine with a GPU but no TensorFlow.

python benchmarks/save_step.py FOLDER [--model NAME] [--batch-size N] [--input-size N] [--precision fp32|bf16]
"""

import argparse
import json
from pathlib import Path

import numpy as np
from run_step import draw_inputs

import imgclsmob_tp

STEPS, RATE, MOMENTUM, DECAY = 3, 0.01, 0.9, 1e-4


def save(folder: Path, name: str, batch_size: int, input_size: int, precision: str) -> None:
    imgclsmob_tp.load_tensorflow()
    from dataclasses import replace

    import tensorflow as tf

    from imgclsmob_tp.training.engine.tasks.classifier import ImageClassifier, NetworkSetup
    from imgclsmob_tp.training.engine.tasks.compiled import tower_step
    from model_zoo.scope import Tuning
    from model_zoo.trace import trace
    from model_zoo.weights.source import WeightSource

    info = WeightSource.untrained(name).info
    info = replace(info, preprocessing=replace(info.preprocessing, size=(input_size, input_size)))
    traced, task = trace(info), ImageClassifier()
    dtype = {"fp32": tf.float32, "bf16": tf.bfloat16}[precision]
    task.bind(imgclsmob_tp.Config(), NetworkSetup(info, Tuning(), dtype, True), rate=None)
    trained = [key for key, spec in traced.variables.items() if spec.trainable]

    def step(images, labels, *state):
        """The program of --xla, with the ops that it has on a GPU, and the update that the trainer makes after it."""
        values, speeds = dict(zip(traced.variables, state, strict=False)), state[len(traced.variables) :]
        inputs = [tf.constant([0, 0], tf.int64), labels, None, images]
        loss, gradients, updates = tower_step(task._training_loss, trained, "/device:GPU:0", values, inputs, 1.0)
        next_speeds = []
        for key, gradient, speed in zip(trained, gradients, speeds, strict=True):
            gradient += DECAY * values[key] if key.endswith("kernel") else 0
            next_speeds.append(MOMENTUM * speed + gradient)
            updates[key] = values[key] - RATE * (gradient + MOMENTUM * next_speeds[-1])
        return loss, *(values | updates).values(), *next_speeds

    weights = traced.initial_weights(0)
    state = [*(weights[key] for key in traced.variables), *(np.zeros_like(weights[key]) for key in trained)]
    about = {"model": name, "precision": precision, "tensorflow": tf.__version__}
    about |= {"images": [batch_size, input_size, input_size, 3], "classes": len(info.classes)}
    about["state"] = [{"shape": each.shape, "mean": float(each.mean()), "std": float(each.std())} for each in state]
    folder.mkdir(parents=True, exist_ok=True)
    compiled, losses = tf.function(step, jit_compile=True, autograph=False), []
    with tf.device("/device:CPU:0"):
        arguments = [tf.constant(array) for array in draw_inputs(about)]
        (folder / "step.mlir").write_text(compiled.experimental_get_compiler_ir(*arguments)(stage="stablehlo"))
        for _ in range(STEPS):
            loss, *arguments[2:] = compiled(*arguments)
            losses.append(float(loss))
    (folder / "step.json").write_text(json.dumps(about | {"losses": losses}) + "\n")
    print(f"Saved {name} to {folder}. TensorFlow's losses on the CPU are {losses}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="resnet50", help="a name that timm has too")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--input-size", type=int, default=224)
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="bf16")
    flags = parser.parse_args()
    save(flags.folder, flags.model, flags.batch_size, flags.input_size, flags.precision)


if __name__ == "__main__":
    main()
