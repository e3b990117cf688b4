"""Using a trained cell model: on movies, frame by frame, and in ONNX."""
