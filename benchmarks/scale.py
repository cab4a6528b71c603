"""Measures how `opcast convert` grows with a model's nodes and with its bytes.

The large archives need their own size in memory to be made and run, and three times that on disk.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from measuring import best_of_three, copy_cost, describe_machine, find_opcast, print_table

Row = list[str | float | None]


def _renamed(item: Any, names: dict[str, str]) -> Any:
    if isinstance(item, list):
        return [_renamed(each, names) for each in item]
    if not isinstance(item, dict):
        return item
    if "as_tensor" in item:
        name = item["as_tensor"]["name"]
        return {"as_tensor": {"name": names.get(name, name)}}
    return {key: _renamed(value, names) for key, value in item.items()}


def _repeat_block(program: dict[str, Any], count: int) -> None:
    """Chains copies of the graph, of which the last keeps the original's names."""
    graph = program["graph_module"]["graph"]
    block, types = graph["nodes"], graph["tensor_values"]
    own = [node["outputs"][0]["as_tensor"]["name"] for node in block]
    graph["nodes"], previous = [], "x"
    for copy in reversed(range(count // len(block))):
        names = {name: f"{name}_copy{copy}" if copy else name for name in own}
        types.update({new: types[old] for old, new in names.items()})
        for node, name in zip(block, own, strict=True):
            graph["nodes"].append(_renamed(node, {**names, "x": previous}) | {"name": names[name]})
        previous = names[own[-1]]


def save_deep_models(folder: Path, counts: list[int]) -> None:
    """torch.export would take many minutes over 100,000 nodes, so its output is repeated."""
    import torch

    class Block(torch.nn.Linear):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return (super().forward(x).tanh() * x).softmax(-1) + x

    shapes = ({0: torch.export.Dim.DYNAMIC},)
    block = torch.export.export(Block(8, 8), (torch.ones(2, 8),), dynamic_shapes=shapes)
    torch.export.save(block, folder / "block.pt2")
    for count in counts:
        with (
            zipfile.ZipFile(folder / "block.pt2") as source,
            zipfile.ZipFile(folder / f"{count}.pt2", "w") as archive,
        ):
            for name in source.namelist():
                contents = source.read(name)
                if name.endswith("models/model.json"):
                    program = json.loads(contents)
                    _repeat_block(program, count)
                    contents = json.dumps(program).encode()
                archive.writestr(name, contents)


def save_heavy_model(folder: Path, gigabytes: float) -> None:
    import numpy as np
    import torch

    width = 2048
    layers = max(1, round(gigabytes * 1e9 / (4 * width * width)))
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(layers)))
    example = torch.randn(1, 2, width)
    with torch.no_grad():
        for weight in model.parameters():
            weight.mul_(3**0.5)  # keeps the signal's size, so that every layer shows in the result
        np.savez(folder / "case.npz", example=example.numpy(), expected=model(example).numpy())
    torch.export.save(torch.export.export(model, (example,)), folder / "heavy.pt2")


def check_heavy_model(folder: Path) -> None:
    import numpy as np
    import onnxruntime

    case = np.load(folder / "case.npz")
    session = onnxruntime.InferenceSession(folder / "out.onnx")
    (actual,) = session.run(None, {session.get_inputs()[0].name: case["example"]})
    np.testing.assert_allclose(actual, case["expected"], rtol=1e-3, atol=1e-3)


def export_live_model(folder: Path, dtype: str) -> None:
    """Leaves the megabytes that a first export adds to its process at the peak."""
    import resource

    import torch

    import opcast

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    kind = getattr(torch, dtype)
    model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, dtype=kind) for _ in range(24)))
    before = peak()
    opcast.export(model.eval(), torch.ones(1, 2, 4096, dtype=kind), folder / "live.onnx")
    (folder / "added.txt").write_text(str(peak() - before))


def apart(step: Callable[..., None], *arguments: object) -> bool:
    """Runs a step in a fresh process, so that this one stays small."""
    process = multiprocessing.get_context("spawn").Process(target=step, args=arguments)
    process.start()
    process.join()
    return process.exitcode == 0


def convert(archive: Path) -> Row:
    output = archive.with_name("out.onnx")
    cost = best_of_three([find_opcast(), "convert", archive, "-o", output], output)
    return [cost.seconds, cost.megabytes] if cost else [None, None]


def heavy_row(folder: Path, gigabytes: float) -> Row:
    if not apart(save_heavy_model, folder, gigabytes):
        sys.exit(f"a model of {gigabytes} GB could not be made")
    archive = folder / "heavy.pt2"
    copy = copy_cost(archive)
    figures = convert(archive)
    verdict = "yes" if apart(check_heavy_model, folder) else "no"
    return [archive.stat().st_size / 1e9, copy.seconds if copy else None, *figures, verdict]


def live_row(folder: Path, dtype: str) -> Row:
    succeeded = apart(export_live_model, folder, dtype)
    return [dtype, float((folder / "added.txt").read_text()) if succeeded else None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="*", default=[10, 10_000, 100_000])
    parser.add_argument("--gigabytes", type=float, nargs="*", default=[2.7, 4.5])
    options = parser.parse_args()

    print(f"{describe_machine()}.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if options.nodes:
            if not apart(save_deep_models, folder, options.nodes):
                sys.exit("the deep models could not be made")
            rows = [[f"{count:,}", *convert(folder / f"{count}.pt2")] for count in options.nodes]
            print_table("Deep graphs", ["nodes", "opcast (s)", "peak memory (MB)"], rows)
        if options.gigabytes:
            rows = [live_row(folder, dtype) for dtype in ("float32", "float16", "bfloat16")]
            print_table("A live module of 403M parameters", ["dtype", "memory added (MB)"], rows)
            header = ["archive (GB)", "cp (s)", "opcast (s)", "peak memory (MB)", "matches PyTorch"]
            print_table("Heavy models", header, [heavy_row(folder, n) for n in options.gigabytes])


if __name__ == "__main__":
    main()
