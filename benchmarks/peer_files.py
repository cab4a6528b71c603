"""Takes the files that three exporters write for the reference models as input.

Each must still agree with eager PyTorch after a move to opset 11, and at its own opset should have
no more nodes than onnxslim leaves.

python -m benchmarks.peer_files [MODEL ...] [--small] [--folder KEPT]
"""

from __future__ import annotations

import argparse
import contextlib
import io
import sys
import tempfile
import warnings
from pathlib import Path

import onnx
import onnxruntime
import onnxslim
import torch
from torch.utils import _pytree as pytree

import opcast
from benchmarks import reference_models
from benchmarks.full_size import ATOL, RTOL
from benchmarks.worker import _count_nodes, _named_axes

WRITERS = ("default", "older", "opcast")


def export(reference: reference_models.Reference, writer: str, path: Path) -> None:
    call = (reference.model, reference.inputs[0], path)
    axes = _named_axes(list(reference.dynamic_shapes))
    names = axes["input_names"]
    with contextlib.redirect_stdout(io.StringIO()):
        if writer == "opcast":
            opcast.export(*call, input_names=names, dynamic_shapes=reference.dynamic_shapes)
        elif writer == "default":
            torch.onnx.export(*call, input_names=names, dynamic_shapes=reference.dynamic_shapes)
        else:
            torch.onnx.export(*call, dynamo=False, **axes)


def right_runs(reference: reference_models.Reference, path: Path) -> set[int]:
    """Those of the reference's inputs on which the file agrees with PyTorch."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = {port.name for port in session.get_inputs()}
    right = set()
    for index, inputs in enumerate(reference.inputs):
        feeds = {f"input_{i}": x.numpy() for i, x in enumerate(inputs) if f"input_{i}" in names}
        with torch.no_grad():
            expected = pytree.tree_leaves(reference.model(*inputs))
        with contextlib.suppress(Exception):
            actual = [torch.from_numpy(array) for array in session.run(None, feeds)]
            torch.testing.assert_close(actual, expected, rtol=RTOL, atol=ATOL)
            right.add(index)
    return right


def slimmed_nodes(source: Path) -> int:
    kept = source.with_suffix(".slim")
    if not kept.exists():
        kept.write_text(str(_count_nodes(onnxslim.slim(onnx.load(source)).graph)))
    return int(kept.read_text())


def judge(
    reference: reference_models.Reference, source: Path, wanted: set[int]
) -> tuple[bool, bool, str]:
    """Whether it is right, whether it is as small as onnxslim's, and a line that says so."""
    model = onnx.load(source, load_external_data=False)
    own = next(entry.version for entry in model.opset_import if not entry.domain)
    nodes, is_right = {}, bool(wanted)
    for opset in (own, 11):
        moved = source.with_name(f"moved-{opset}.onnx")
        opcast.convert(source, moved, opset_version=opset)
        onnx.checker.check_model(moved, full_check=True)
        is_right = is_right and wanted <= right_runs(reference, moved)
        nodes[opset] = _count_nodes(onnx.load(moved, load_external_data=False).graph)
    slimmed = slimmed_nodes(source)
    line = (
        f"opset {own}, {len(wanted)} runs, {'right' if is_right else 'WRONG'}; nodes: "
        f"{_count_nodes(model.graph)}, onnxslim {slimmed}, opcast {nodes[own]}"
    )
    return is_right, nodes[own] <= slimmed, line + ("" if nodes[own] <= slimmed else " MORE")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=reference_models.NAMES)
    parser.add_argument("--small", action="store_true", help="the small form of each model")
    parser.add_argument("--folder", type=Path, help="keeps the exported files for the next run")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in arguments.models:
            reference = reference_models.build(name, small=arguments.small)
            for writer in WRITERS:
                source = folder / f"{name}-{writer}.onnx"
                try:
                    if not source.exists():
                        export(reference, writer, source)
                    # A tracer's file may hold only for the sizes that it saw.
                    wanted = right_runs(reference, source)
                except Exception as error:
                    print(
                        f"{source.stem:40} has no file that loads: {str(error)[:100]!r}", flush=True
                    )
                    continue
                try:
                    is_right, is_small, line = judge(reference, source, wanted)
                except Exception as error:
                    is_right, is_small, line = False, False, f"FAILED: {str(error)[:600]}"
                verdicts.append((is_right, is_small))
                print(f"{source.stem:40} {line}", flush=True)
    right, small = (sum(column) for column in zip(*verdicts, strict=True))
    print(f"of {len(verdicts)} files, {right} are right, and {small} are as small as onnxslim's")
    return int(min(right, small) < len(verdicts))


if __name__ == "__main__":
    sys.exit(main())
