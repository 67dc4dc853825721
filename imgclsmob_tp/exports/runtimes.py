"""A script that runs an export as a user would. It imports nothing of this package.

python runtimes.py FORMAT MODEL INPUTS.npz OUTPUTS.npz
"""

import sys

import numpy as np

Arrays = dict[str, np.ndarray]


def savedmodel(path: str, inputs: Arrays) -> Arrays:
    import tensorflow as tf

    model, encoded = tf.saved_model.load(path), tf.constant([inputs["encoded"].tobytes()])
    outputs = model.signatures["serving_default"](images=tf.constant(inputs["images"]))
    return {name: value.numpy() for name, value in outputs.items() if value.dtype != tf.string} | {
        "decoded": model.signatures["preprocess"](encoded=encoded)["images"].numpy(),
        "decoded_logits": model.signatures["serving_bytes"](encoded=encoded)["logits"].numpy(),
    }


def tflite(path: str, inputs: Arrays) -> Arrays:
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(path, num_threads=2).get_signature_runner()
    outputs = [run(images=image[None]) for image in inputs["images"]]
    return {name: np.concatenate([each[name] for each in outputs]) for name in outputs[0]}


def onnx(path: str, inputs: Arrays) -> Arrays:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, {"images": inputs["images"]}), strict=True))


def timm(path: str, inputs: Arrays) -> Arrays:
    import timm
    import torch

    model = timm.create_model(f"local-dir:{path}", pretrained=True).eval()
    normalised = (inputs["images"] / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    with torch.no_grad():
        return {"logits": model(torch.tensor(normalised, dtype=torch.float32).permute(0, 3, 1, 2)).numpy()}


if __name__ == "__main__":
    kind, model_path, input_path, output_path = sys.argv[1:]
    run = {"savedmodel": savedmodel, "tflite": tflite, "onnx": onnx, "timm": timm}[kind]
    results = run(model_path, dict(np.load(input_path)))
    np.savez(output_path, allow_pickle=False, **results)
