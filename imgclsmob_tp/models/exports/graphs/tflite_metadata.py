"""The TFLITE_METADATA buffer, from which the Task Library and Android Studio learn a model's input and labels.

Its tables are written by hand, since the library that has their classes pins old releases of protobuf and NumPy.
A field is named by its place in its table of metadata_schema.fbs, in TensorFlow's tflite-support.
"""

from __future__ import annotations

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import ModelInfo

_LABELS_FILE = "labels.txt"
_FEATURE, _IMAGE = 1, 2  # kinds of content
_RGB, _NORMALISATION, _AXIS_LABELS = 1, 1, 2
_PER_CLASS = ("probabilities", "decisions")

Table = dict[int, Any]  # by field: a byte, a text, floats, a table, or a list of tables


def label_files(info: ModelInfo) -> dict[str, tuple[str, ...]]:
    """The names of the logits, and each target's classes. Without --target, the two are one file."""
    targets = Targets.of(info)
    prefixed = zip(targets.prefixes, targets, strict=True)
    return {_LABELS_FILE: info.classes} | {
        prefix + _LABELS_FILE: each.classes for prefix, each in prefixed if each.classes
    }


def least_runtime(converted: bytes) -> str:
    """The version of TFLite that has all of the graph's ops, as the converter notes it."""
    model = schema.Model.GetRootAs(converted)
    entries = map(model.Metadata, range(model.MetadataLength()))
    buffer = next(entry.Buffer() for entry in entries if entry.Name() == b"min_runtime_version")
    return bytes(model.Buffers(buffer).DataAsNumpy()).rstrip(b"\0").decode()


def with_metadata(converted: bytes, info: ModelInfo) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(converted, 0)
    (signature,) = model.signatureDefs
    names = {output.tensorIndex: output.name.decode() for output in signature.outputs}
    graph = model.subgraphs[0]
    # The Task Library reports the outputs in this order, and its users take the first.
    prefixes = Targets.of(info).prefixes
    places = {f"{prefix}probabilities": place for place, prefix in enumerate(prefixes)}
    graph.outputs = sorted(graph.outputs, key=lambda tensor: places.get(names[tensor], len(places)))
    files = {prefix + name: prefix + _LABELS_FILE for prefix in prefixes for name in _PER_CLASS}
    files["logits"] = _LABELS_FILE
    taken = {each.tensorIndex: each.name.decode() for each in signature.inputs}
    graph.inputs = sorted(graph.inputs, key=lambda tensor: taken[tensor] != "images")
    inputs = [_input(info), *(_feature(taken[tensor], None) for tensor in graph.inputs[1:])]
    tensors = {2: inputs, 3: [_feature(names[tensor], files.get(names[tensor])) for tensor in graph.outputs]}
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, {0: info.name, 3: [tensors], 7: "1.0.0"}), b"M001")

    buffer, entry = schema.BufferT(), schema.MetadataT()
    buffer.data, entry.name, entry.buffer = (
        np.frombuffer(builder.Output(), np.uint8),
        "TFLITE_METADATA",
        len(model.buffers),
    )
    model.buffers.append(buffer)
    model.metadata = [*(model.metadata or ()), entry]
    return packed(model, len(converted))


def packed(model: Any, size: int) -> bytes:
    """`size` is about that of the result."""
    builder = flatbuffers.Builder(min(size + 2**20, flatbuffers.Builder.MAX_BUFFER_SIZE))
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _input(info: ModelInfo) -> Table:
    """The model normalises the pixels itself, so a reader is told to leave them as they are."""
    if info.preprocessing.to_rgb.is_stack:  # an image in this metadata is RGB or grey
        return {0: "images", 3: {0: _FEATURE, 1: {}}}
    unchanged = {0: _NORMALISATION, 1: {0: np.zeros(1, np.float32), 1: np.ones(1, np.float32)}}
    return {0: "images", 3: {0: _IMAGE, 1: {0: _RGB}}, 4: [unchanged]}


def _feature(name: str, labels_file: str | None) -> Table:
    labels = {6: [{0: labels_file, 2: _AXIS_LABELS}]} if labels_file else {}
    return {0: name, 3: {0: _FEATURE, 1: {}}} | labels


def _write(builder: flatbuffers.Builder, value: Any) -> int:
    """Gives its offset. What a table or list refers to has to be written before it."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_write(builder, item) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    children = {field: _write(builder, item) for field, item in value.items() if not isinstance(item, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for field, item in value.items():
        if field in children:
            builder.PrependUOffsetTRelativeSlot(field, children[field], 0)
        else:
            builder.PrependUint8Slot(field, item, 0)
    return builder.EndObject()
