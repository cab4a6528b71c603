"""Scores opcast on PyTorch's own operator database. Run `python -m tools.scoreboard --help`."""
