"""Runs many small architectures through opcast and onnxruntime: `python -m tools.sweep`."""
