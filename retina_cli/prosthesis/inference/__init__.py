"""Using a trained encoder: on arrays, on files, and in ONNX."""
