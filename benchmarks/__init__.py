"""Measurements of speed and memory, and the reference models."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it as it is imported
