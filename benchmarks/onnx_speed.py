"""Times `opcast convert` on ONNX files, beside onnxslim and `cp`.

python benchmarks/onnx_speed.py [FILE.onnx ...] [--gigabytes N] [--no-peer]

The large model needs four times its size on disk, and onnxslim several times its size in memory.
"""

from __future__ import annotations

import argparse
import resource
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measuring import (
    Command,
    Cost,
    best_of_three,
    copy_cost,
    describe_machine,
    find_opcast,
    measure,
    print_table,
)
from scale import Row, apart, check_heavy_model


def save_heavy_model(folder: Path, gigabytes: float) -> None:
    """Linear layers, written one at a time, and the result that they must give."""
    import numpy as np
    import onnx
    from onnx import TensorProto, helper

    width, random = 2048, np.random.default_rng(0)
    example = expected = random.standard_normal((1, 2, width), np.float32)
    nodes, weights = [], []
    with (folder / "heavy.onnx.data").open("wb") as data:
        for i in range(max(1, round(gigabytes * 1e9 / (4 * width * width)))):
            matrix = (random.random((width, width), np.float32) - 0.5) * (12 / width) ** 0.5
            weight = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=matrix.shape)
            weight.data_location = TensorProto.EXTERNAL
            place = {"location": "heavy.onnx.data", "offset": data.tell(), "length": matrix.nbytes}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            matrix.tofile(data)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]))
            nodes.append(helper.make_node("Tanh", [f"p{i}"], [f"x{i + 1}"]))
            expected = np.tanh(expected @ matrix)
    first, last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "length", width])
        for name in ("x0", nodes[-1].output[0])
    )
    graph = helper.make_graph(nodes, "heavy", [first], [last], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "heavy.onnx")
    np.savez(folder / "case.npz", example=example, expected=expected)


def _timed(job: Callable[[], Cost | None], runs: int) -> Row:
    """The best wall time, the mean CPU time and the peak memory of a job's processes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    cost = job()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    busy = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return [cost.seconds, busy / runs, cost.megabytes] if cost else [None] * 3


def costs(source: Path, folder: Path, with_peer: bool) -> list[Row]:
    """`cp` copies the data file, if there is one."""
    data = source.with_name(f"{source.name}.data")
    bulk, output = folder / "bulk.bin", folder / "out.onnx"
    bulk.unlink(missing_ok=True)
    bulk.symlink_to((data if data.exists() else source).resolve())
    ours: Command = [find_opcast(), "convert", source, "-o", output]
    peer: Command = [sys.executable, "-m", "onnxslim", source, folder / "slim.onnx"]
    tools = {"`cp`": _timed(lambda: copy_cost(bulk), 3)}
    tools["opcast"] = _timed(lambda: best_of_three(ours, output), 3)
    if with_peer:
        tools["onnxslim"] = _timed(lambda: measure(peer, folder / "onnxslim.log"), 1)
    return [[source.name, bulk.stat().st_size / 1e6, tool, *row] for tool, row in tools.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--gigabytes", type=float, default=2.7, help="0 for no large model")
    parser.add_argument("--no-peer", dest="with_peer", action="store_false")
    options = parser.parse_args()

    print(f"{describe_machine()}.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = [row for path in options.files for row in costs(path, folder, options.with_peer)]
        if options.gigabytes:
            if not apart(save_heavy_model, folder, options.gigabytes):
                sys.exit("the large model could not be made")
            rows += costs(folder / "heavy.onnx", folder, options.with_peer)
            if not apart(check_heavy_model, folder):
                sys.exit("the large model's result is wrong")
    print_table("ONNX files", ["File", "MB", "Tool", "Wall, s", "CPU, s", "Peak MB"], rows)


if __name__ == "__main__":
    main()
