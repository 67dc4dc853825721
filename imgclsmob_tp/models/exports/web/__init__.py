"""What a web export holds beside its ONNX file: the JavaScript module, the page, and their runtime."""
