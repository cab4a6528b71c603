"""Takes a live PyTorch model to the native compiler."""
