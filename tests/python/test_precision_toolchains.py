"""Each mode that a target takes loads in its real toolchain, and is close there."""

import pytest
import torch
from harness import eager, session
from lowered import Mlp, Residual, Tied, feeds_for, quantized, relative_error
from torch import nn

from opcast._run.runner import Runner, builtin_command
from opcast._run.toolchains import installed_package

MOST_ERROR = {
    None: 0.01,
    "int8-weights": 0.03,
    "int4-weights": 0.2,
    "int8-dynamic": 0.06,
    "int8-static": 0.06,
}
REFUSED = {("qnn", "int4-weights"), ("qnn", "int8-dynamic"), ("tensorrt", "int8-dynamic")}


class Both(nn.Module):
    """One layer's rows do not fill their last block, and another is tied to the embedding."""

    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(Residual(), nn.Linear(24, 50), Mlp(50, 64))
        self.text = Tied(50, 64)

    def forward(self, image, ids):
        return self.image(image)[:, None] * 50 + self.text(ids)


@pytest.fixture(scope="module", params=["tensorrt", "qnn", "openvino", "opencv"])
def runner(request):
    if installed_package(request.param) is None:
        pytest.skip(f"{request.param} is not installed")
    with Runner(builtin_command(request.param), request.param) as running:
        yield running


@pytest.mark.parametrize("mode", MOST_ERROR)
def test_a_toolchain_takes_the_file(runner, mode):
    if (runner.name, mode) in REFUSED:
        pytest.skip("it is refused")
    model, x = Both().eval(), (torch.randn(4, 3, 8, 8), torch.randint(50, (4, 5)))
    precision = None if mode else "float16"
    proto = quantized(model, x, mode, precision=precision, target=runner.name).model_proto
    feeds = feeds_for(proto, x)
    # TensorRT only builds the engine, unless there is a GPU.
    outputs = runner.run(proto.SerializeToString(), feeds) or session(proto).run(None, feeds)
    assert 1e-5 < relative_error(outputs[0], eager(model, x)[0]) < MOST_ERROR[mode]


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("width", [24, 256, 257])
def test_a_run_of_small_int8_layers(runner, width, bias):
    model = nn.Sequential(nn.Linear(16, width, bias), nn.ReLU(), nn.Linear(width, 50, bias)).eval()
    x = (torch.randn(4, 16),)
    proto = quantized(model, x, "int8-static", target=runner.name).model_proto
    feeds = feeds_for(proto, x)
    outputs = runner.run(proto.SerializeToString(), feeds) or session(proto).run(None, feeds)
    assert relative_error(outputs[0], eager(model, x)[0]) < MOST_ERROR["int8-static"]
