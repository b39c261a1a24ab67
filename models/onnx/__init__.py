"""From an ONNX file to a network."""
