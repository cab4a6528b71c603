"""Holds files of a lower precision to PyTorch. Run `python -m tools.lowered --help`."""
