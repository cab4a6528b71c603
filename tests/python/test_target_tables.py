"""The generated tables say what the installed onnx and onnxruntime say."""

import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

ROOT = Path(__file__).resolve().parents[2]


def tool(name, *arguments):
    command = [sys.executable, str(ROOT / "tools" / name), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_specification_table_is_current():
    result = tool("generate_onnx_tables.py", "--check")
    assert result.returncode == 0, result.stderr


def test_the_prober_finds_what_the_onnxruntime_table_holds():
    header, *lines = (ROOT / "data/kernels/onnxruntime.txt").read_text().splitlines()
    if f" {onnxruntime.__version__} " not in header:
        pytest.skip("the table was measured on another version of onnxruntime")
    ops = ["Add", "Conv", "Max", "Pow", "ReduceMax", "ReduceSum", "Where"]
    found = tool("probe_runtime.py", "onnxruntime", *ops).stdout.splitlines()
    assert found == [line for line in lines if line.split()[0] in ops]
