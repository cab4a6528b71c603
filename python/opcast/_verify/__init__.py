"""Compares an ONNX model with the model that it came from."""
