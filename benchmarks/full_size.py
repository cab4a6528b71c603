"""Exports the reference models at full size and compares onnxruntime with eager PyTorch.

python -m benchmarks.full_size [MODEL ...] [--opset N ...] [--random-weights]
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import onnx
import onnxruntime
import torch
from torch.utils import _pytree as pytree

import opcast
from benchmarks import reference_models
from tools.scoreboard.sizes import all_nodes

RTOL, ATOL = 1e-3, 1e-4


def compare(
    reference: reference_models.Reference, outputs: list[list[torch.Tensor]], path: Path
) -> tuple[float, int]:
    """The largest absolute error, and the number of values outside the tolerance."""
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    largest, outside = 0.0, 0
    for inputs, expected in zip(reference.inputs, outputs, strict=True):
        actual = session.run(None, {n: t.numpy() for n, t in zip(names, inputs, strict=True)})
        for array, wanted in zip(actual, expected, strict=True):
            got = torch.from_numpy(array)
            if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
                raise ValueError(f"an output is {got.dtype} {got.shape}, not {wanted.shape}")
            largest = max(largest, float((got - wanted).abs().max()))
            outside += int((~torch.isclose(got, wanted, RTOL, ATOL)).sum())
    return largest, outside


def passes_at(name: str, opsets: list[str], pretrained: bool) -> int:
    """The number of opsets at which the model is right."""
    reference = reference_models.build(name, pretrained=pretrained)
    with torch.no_grad():
        outputs = [pytree.tree_leaves(reference.model(*inputs)) for inputs in reference.inputs]
    passed = 0
    for opset in opsets:
        row = f"{name:29} {'pretrained' if reference.is_pretrained else 'random':10} {opset:>7}"
        try:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "model.onnx"
                program = opcast.export(
                    reference.model,
                    reference.inputs[0],
                    path,
                    opset_version=None if opset == "default" else int(opset),
                    dynamic_shapes=reference.dynamic_shapes,
                )
                nodes = len(list(all_nodes(onnx.load(path, load_external_data=False).graph)))
                largest, outside = compare(reference, outputs, path)
        except Exception as error:
            print(f"{row}  FAIL: {error}", flush=True)
            continue
        verdict = f"FAIL: {outside} values outside the tolerance" if outside else "pass"
        facts = f"nodes {nodes:4}  notes {len(program.notes)}  max error {largest:.1e}"
        print(f"{row}  {facts}  {verdict}", flush=True)
        passed += not outside
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=", ".join(reference_models.NAMES))
    parser.add_argument("--opset", nargs="+", default=["default"], help="numbers, or 'default'")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    arguments = parser.parse_args()
    names = arguments.models or reference_models.NAMES
    if unknown := set(names) - set(reference_models.NAMES):
        parser.error(f"there is no model '{min(unknown)}'")
    passed = sum(passes_at(name, arguments.opset, not arguments.random_weights) for name in names)
    total = len(names) * len(arguments.opset)
    print(f"{passed} of {total} pass")
    return int(passed < total)


if __name__ == "__main__":
    sys.exit(main())
