import sys
from pathlib import Path

import pytest
import torch

pytest.register_assert_rewrite("harness")

# For `cases`, and for `benchmarks` and `tools`, whose models the tests share.
sys.path[:0] = [str(Path(__file__).parents[1]), str(Path(__file__).parents[2])]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
