"""A script that runs an export as a user would. It imports nothing of this package.

python runtimes.py FORMAT MODEL INPUTS.npz OUTPUTS.npz
"""

import sys

import numpy as np

Arrays = dict[str, np.ndarray]


def savedmodel(path: str, inputs: Arrays) -> Arrays:
    import tensorflow as tf

    model, encoded = tf.saved_model.load(path), tf.constant([inputs["encoded"].tobytes()])
    return {
        "logits": model.signatures["serving_default"](images=tf.constant(inputs["images"]))["logits"].numpy(),
        "decoded": model.signatures["preprocess"](encoded=encoded)["images"].numpy(),
        "decoded_logits": model.signatures["serving_bytes"](encoded=encoded)["logits"].numpy(),
    }


def tflite(path: str, inputs: Arrays) -> Arrays:
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(path, num_threads=2).get_signature_runner()
    return {"logits": np.concatenate([run(images=image[None])["logits"] for image in inputs["images"]])}


def onnx(path: str, inputs: Arrays) -> Arrays:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return {"logits": session.run(["logits"], {"images": inputs["images"]})[0]}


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
