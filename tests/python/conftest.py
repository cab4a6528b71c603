import os
import sys
from pathlib import Path

import pytest
import torch

# Verifies the IR after each pass of every export, also in the commands that the tests start.
os.environ["OPCAST_VERIFY_IR"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

pytest.register_assert_rewrite("harness")

# For `cases`, and for `benchmarks` and `tools`, whose models the tests share.
sys.path[:0] = [str(Path(__file__).parents[1]), str(Path(__file__).parents[2])]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def without_the_walk(monkeypatch):
    """As on a version of PyTorch that lacks one of the names that the walk needs."""
    monkeypatch.setattr("opcast._capture.internals.missing_name", lambda: "torch._missing")
