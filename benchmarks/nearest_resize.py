"""Times nearest `interpolate` to a dynamic size, which is exact, beside a plain Resize node.

python -m benchmarks.nearest_resize
"""

from __future__ import annotations

import statistics
import time
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

import opcast
from benchmarks.measuring import describe_machine, print_table

# The input's shape, and the output's height and width. Resize differs from PyTorch in the last two.
CASES = [
    ((1, 256, 100, 136), (200, 272)),
    ((1, 256, 25, 34), (50, 67)),
    ((1, 64, 13, 13), (25, 25)),
    ((1, 3, 720, 1280), (360, 641)),
    ((1, 256, 26, 26), (44, 44)),
    ((1, 3, 260, 260), (440, 440)),
]
PLAIN_RESIZE = """
<ir_version: 8, opset_import: ["" : 18]>
resize (float[n, c, h, w] x, float[rows, columns] like) => (float[n, c, rows, columns] y) {
    front = Shape <end = 2> (x)
    back = Shape (like)
    sizes = Concat <axis = 0> (front, back)
    y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">
        (x, , , sizes)
}"""


class _ResizeLike(torch.nn.Module):
    def forward(self, x: torch.Tensor, like: torch.Tensor) -> Any:
        return torch.nn.functional.interpolate(x, like.shape)


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _milliseconds(sessions: list[Any], feeds: dict[str, Any]) -> list[float]:
    """The median CPU time of each session. They take turns."""
    times: list[list[float]] = [[] for _ in sessions]
    for _ in range(41):
        for session, own in zip(sessions, times, strict=True):
            start = time.thread_time()
            session.run(None, feeds)
            own.append(1000 * (time.thread_time() - start))
    return [statistics.median(own) for own in times]


def main() -> None:
    model = _ResizeLike().eval()
    axes = dict(enumerate("nchw")), {0: "rows", 1: "columns"}
    example = torch.randn(2, 3, 5, 6), torch.empty(7, 9)
    program = opcast.export(model, example, opset_version=18, dynamic_shapes=axes)
    sessions = [_session(program.model_proto), _session(onnx.parser.parse_model(PLAIN_RESIZE))]
    rows: list[list[Any]] = []
    for shape, size in CASES:
        x, like = torch.randn(shape), torch.empty(size)
        feeds = {"x": x.numpy(), "like": like.numpy()}
        exact = [np.array_equal(each.run(None, feeds)[0], model(x, like)) for each in sessions]
        ours, plain = _milliseconds(sessions, feeds)
        answers = ["yes" if each else "no" for each in exact]
        rows.append([f"{list(shape)} to {list(size)}", ours, plain, ours / plain, *answers])
    header = ["sizes", "opcast (ms)", "Resize (ms)", "ratio", "opcast exact", "Resize exact"]
    print_table(describe_machine(), header, rows)


if __name__ == "__main__":
    main()
