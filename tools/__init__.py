"""Generators of the tables under data/, and the long checks."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it as it is imported
