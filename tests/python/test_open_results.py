"""`verify` accepts what PyTorch leaves open, which is ties and rounding, and nothing else."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from harness import Function, export
from torch import nn

import opcast
from opcast._verify.command import main

TIED = torch.randint(4, (6, 40), generator=torch.Generator().manual_seed(0))


def picks(x):
    scores = torch.arange(40.0).expand(x.shape)
    top = x.topk(3).indices
    used = scores.gather(1, top), scores.gather(1, x.mode(keepdim=True).indices)
    return top, *used, *x.topk(4, 0, largest=False, sorted=False), *x.kthvalue(7), *x.median(1)


def verdict(function, x, folder, spoil=None):
    """The exit status of `opcast verify` on a file that `spoil` has changed."""
    archive, model, data = (str(folder / name) for name in ("m.pt2", "m.onnx", "x.npz"))
    torch.export.save(torch.export.export(Function(function), (x,)), archive)
    proto = opcast.convert(archive, model, opset_version=18).model_proto
    if spoil:
        spoil(proto.graph)
        onnx.save(proto, model)
    np.savez(data, x.numpy())
    return main([archive, model, "--data", data])


def changing_output(position, op, operand):
    def spoil(graph):
        output = graph.output[position]
        graph.initializer.append(onnx.numpy_helper.from_array(operand, "operand"))
        graph.node.append(onnx.helper.make_node(op, [output.name, "operand"], ["changed"]))
        output.name = "changed"

    return spoil


@pytest.mark.parametrize("opset", [7, None])
def test_ties_may_be_broken_another_way(opset):
    program = export(picks, (TIED,), opset=opset, verify=True)
    assert not np.array_equal(program(TIED)[0], picks(TIED)[0])


@pytest.mark.parametrize(
    ("shift", "status"),
    [([0, 0, 2], 0), ([0, 4, -2], 0), ([0, 0, 1], 1), ([0, 0, -2], 1), ([-1, 1, 0], 1)],
    ids=["later", "reordered", "smaller_element", "repeated", "out_of_order"],
)
def test_an_index_must_be_a_valid_choice(tmp_path, shift, status):
    x = torch.tensor([5, 7, 5, 1, 5])  # the file picks 1, 0 and 2
    spoil = changing_output(1, "Add", np.array(shift))
    assert verdict(lambda x: tuple(x.topk(3)), x, tmp_path, spoil) == status


def test_a_wrong_value_beside_a_tie_is_caught(tmp_path):
    assert verdict(picks, TIED, tmp_path) == 0
    assert verdict(picks, TIED, tmp_path, changing_output(1, "Add", np.float32([1]))) == 1


@pytest.mark.parametrize(("stable", "status"), [(False, 0), (True, 1)])
def test_a_stable_sort_leaves_nothing_open(tmp_path, stable, status):
    swap = changing_output(0, "Add", np.array([1, -1, 0]))
    x = torch.tensor([1, 1, 2])
    assert verdict(lambda x: x.argsort(stable=stable), x, tmp_path, swap) == status


def spread(x):
    weight = 9 * torch.arange(72.0).sin().reshape(2, 3, 4, 3).half()
    return F.conv_transpose2d(x, weight, None, (2, 1), (1, 0), (1, 0))


def cancels(x):
    return (x + 0.4 - x).float()


@pytest.mark.parametrize("function", [spread, cancels])
def test_a_half_type_may_be_rounded_later_but_must_be_right(tmp_path, function):
    x = (900 * torch.arange(60.0).cos().reshape(1, 2, 5, 6)).half()
    x = x / 100 if function is spread else x
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        program = export(function, (x,), verify=True)
        assert not np.allclose(program(x)[0], function(x), rtol=1e-2, atol=1e-2)
        factor = np.array(1.1, function(x).numpy().dtype)
        assert verdict(function, x, tmp_path, changing_output(0, "Mul", factor)) == 1


def test_float32_beside_a_half_type_keeps_its_tolerance(tmp_path):
    def both(x):
        return (x.half() * x).float(), x * 3

    x = torch.linspace(1, 2, 5)
    assert verdict(both, x, tmp_path, changing_output(0, "Mul", np.float32([1.004]))) == 0
    assert verdict(both, x, tmp_path, changing_output(1, "Mul", np.float32([1.004]))) == 1


def test_the_second_run_follows_a_buffer_and_leaves_it_as_it_was():
    class Drifting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(2).half())

        def forward(self, x):
            self.total += x + 1 - x
            return self.total * 2

    model = Drifting().eval()
    export(model, (torch.full((2,), 2048.0).half(),), state_io=True, verify=True)
    assert (model.total.dtype, model.total.tolist()) == (torch.float16, [1, 1])
