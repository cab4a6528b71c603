"""Moves ONNX's own node tests to other opsets, and runs the results in onnxruntime."""
