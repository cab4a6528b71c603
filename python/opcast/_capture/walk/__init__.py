"""Walks a model's Python on tensors without data, and records it for the native compiler."""
