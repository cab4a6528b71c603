"""Exports the reference models at full size and compares onnxruntime with eager PyTorch.

python -m benchmarks.full_size [--opset N] [--random-weights] [MODEL ...]
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

import onnx
import onnxruntime
import torch
from torch.utils import _pytree as pytree

import opcast
from benchmarks import reference_models

RTOL, ATOL = 1e-3, 1e-4


def compare(reference: reference_models.Reference, path: Path) -> tuple[float, int]:
    """The largest absolute error, and the number of values outside the tolerance."""
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    largest, outside = 0.0, 0
    for inputs in reference.inputs:
        with torch.no_grad():
            expected = pytree.tree_leaves(reference.model(*inputs))
        actual = session.run(None, {n: t.numpy() for n, t in zip(names, inputs, strict=True)})
        for array, wanted in zip(actual, expected, strict=True):
            got = torch.from_numpy(array)
            if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
                raise ValueError(f"an output is {got.dtype} {got.shape}, not {wanted.shape}")
            largest = max(largest, float((got - wanted).abs().max()))
            outside += int((~torch.isclose(got, wanted, RTOL, ATOL)).sum())
    return largest, outside


def run(name: str, opset: int | None, pretrained: bool) -> bool:
    reference = reference_models.build(name, pretrained=pretrained)
    with tempfile.TemporaryDirectory() as folder:
        path, start = Path(folder) / "model.onnx", time.perf_counter()
        program = opcast.export(
            reference.model,
            reference.inputs[0],
            path,
            opset_version=opset,
            dynamic_shapes=reference.dynamic_shapes,
        )
        seconds = time.perf_counter() - start
        largest, outside = compare(reference, path)
    weights = "pretrained" if reference.is_pretrained else "random"
    verdict = f"FAIL: {outside} values outside the tolerance" if outside else "pass"
    print(
        f"{name:29} {weights:10} export {seconds:5.1f} s  notes {len(program.notes)}  "
        f"max error {largest:.1e}  {verdict}",
        flush=True,
    )
    return not outside


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=", ".join(reference_models.NAMES))
    parser.add_argument("--opset", type=int)
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    arguments = parser.parse_args()
    names, passed = arguments.models or reference_models.NAMES, 0
    if unknown := set(names) - set(reference_models.NAMES):
        parser.error(f"there is no model '{min(unknown)}'")
    for name in names:
        try:
            passed += run(name, arguments.opset, not arguments.random_weights)
        except Exception as error:
            print(f"{name:29} FAIL: {error}", flush=True)
    print(f"{passed} of {len(names)} pass")
    return int(passed < len(names))


if __name__ == "__main__":
    sys.exit(main())
