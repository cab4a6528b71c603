"""Runs ONNX models and bundles, and compares their results. PyTorch is optional here."""
