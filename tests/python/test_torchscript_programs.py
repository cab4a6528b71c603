"""Whole scripted programs of the kind that people deploy: decoders, detectors and their loops."""

import math

import pytest
import torch
from harness import check, refusal
from torch import Tensor, nn
from torch.nn.utils import rnn

from tools.sweep.vision_models import detector

ROWS = {0: {0: "rows"}}


def matrices():
    return [(torch.randn(rows, 4) + shift,) for rows, shift in [(5, 1), (1, -2), (8, -0.5), (2, 2)]]


def collapse_repeats(x):
    previous, kept = -1, [0]
    for row in x:
        label = int(row.argmax())
        if label != previous:
            kept.append(label)
        previous = label
    return torch.tensor(kept)


def suppress_neighbours(x):
    order, keep, count = x[:, 0].argsort(), torch.zeros(x.size(0), dtype=torch.long), 0
    while order.numel() > 0:
        keep[count] = order[0]
        count += 1
        order = order[(x[order] - x[order[0]]).norm(p=2, dim=1) > 2]
    return keep[:count]


def stack_of_pairs(x):
    pending, total = [(0, x.size(0))], torch.zeros(4)
    while len(pending) > 0:
        low, high = pending.pop()
        if high - low == 1:
            total = total * 0.5 + x[low]
        else:
            pending += [(low, (low + high) // 2), ((low + high) // 2, high)]
    return total


def list_of_dicts(x):
    records = [{"row": x[i], "sums": x[: i + 1].sum(1)} for i in range(x.size(0))]
    return torch.cat([record["sums"] for record in records]), records[-1]["row"]


def nested_lists(x):
    rows: list[list[float]] = x.tolist()
    firsts = [row[0] for row in rows]
    return torch.tensor(rows[::-1]), torch.tensor(sorted(firsts)), firsts.index(max(firsts))


def pieces(x):
    first, second = x.repeat(2, 1).chunk(2)
    return torch.vstack([piece.mean(0) for piece in x.chunk(3)]), first + second


def padded_prefixes(x):
    return rnn.pad_sequence([x[: i + 1] for i in range(x.size(0))], batch_first=True)


def row_or_matrix(x):
    return x[0] if x.size(0) == 1 else x


def ranks_agree_again(x):
    y = row_or_matrix(x)
    return torch.stack([y, -y], y.dim()).reshape(-1)


def run_time_options(x):
    positive = bool(x.sum() > 0)
    bias: Tensor | None = x[0] if positive else None
    mode = "up" if x.size(0) > 2 else "down"
    gain = {0: 1.5, 2: -1.0}.get(int(x[0].argmax()), 3.0)
    y = nn.functional.linear(x, torch.eye(4), bias).sort(0, descending=positive)[0]
    return y * gain if mode == "up" else y - gain


def whole_axis_pools(x):
    image = x[None, None]
    return nn.functional.avg_pool2d(image, image.shape[2:]), nn.functional.max_pool2d(
        image, [x.size(0), 2]
    )


def kernel_for_each_row(x):
    kernels = torch.stack([x[:, :3], x[:, 1:]], 1).view(-1, 1, 3)
    return nn.functional.conv1d(x[None], kernels, kernels.sum((1, 2)), 2, 1, groups=x.size(0))


def texts_and_integers(x):
    name = " layer_12 ".strip().replace("_", "")
    return x * int(name[-2:]) + math.gcd(x.size(0), 6) + math.factorial(4) + math.log(x.size(0), 2)


@pytest.mark.parametrize("opset", [13, None])
@pytest.mark.parametrize(
    "function",
    [
        collapse_repeats,
        suppress_neighbours,
        stack_of_pairs,
        list_of_dicts,
        nested_lists,
        pieces,
        padded_prefixes,
        ranks_agree_again,
        run_time_options,
        whole_axis_pools,
        kernel_for_each_row,
        texts_and_integers,
    ],
    ids=lambda function: function.__name__,
)
def test_function(function, opset):
    check(torch.jit.script(function), matrices(), dynamic=ROWS, opset=opset)


def grows_from_nothing(x):
    rows = torch.empty(0)
    for i in range(x.size(0)):
        rows = torch.cat([rows, x[i : i + 1] * i])
    return rows


def test_a_first_iteration_that_changes_types_is_noted():
    check(torch.jit.script(grows_from_nothing), matrices(), dynamic=ROWS, notes=["capture"])


def changes_a_stored_list(x):
    row, rows = [1], [[0]]
    if x.sum() > 0:
        rows.append(row)
    row.append(2)
    return len(rows[-1])


def test_a_list_that_was_copied_into_another_cannot_change():
    assert "second name" in refusal(torch.jit.script(changes_a_stored_list), matrices()[0])


class BeamSearch(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.cell, self.head = nn.Embedding(7, 8), nn.GRUCell(8, 4), nn.Linear(4, 7)

    def forward(self, x):
        beams = [(0.0, [1], x[:1])]
        for row in x:
            candidates: list[tuple[float, list[int], Tensor]] = []
            for score, tokens, state in beams:
                following = self.cell(self.embedding(torch.tensor(tokens[-1:])), state + row)
                gains, best = self.head(following)[0].log_softmax(0).topk(2)
                for k in range(2):
                    longer = tokens.copy()
                    longer.append(int(best[k]))
                    candidates.append((score + float(gains[k]), longer, following))
            order: list[int] = torch.tensor([each[0] for each in candidates]).topk(2)[1].tolist()
            beams = [candidates[i] for i in order]
        return torch.tensor(beams[0][1]), beams[0][2]


@torch.jit.interface
class Layer(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass


class PicksLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)])

    def forward(self, x):
        for i in range(x.size(0)):
            layer: Layer = self.layers[i % 3]
            x = layer.forward(x)
        return x


class CausalEncoder(nn.Module):
    """PyTorch's own code finds out at run time that the mask is causal."""

    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)

    def forward(self, x):
        return self.encoder(x[None], torch.ones(x.size(0), x.size(0)).triu(1) > 0)


@pytest.mark.parametrize("kind", [BeamSearch, PicksLayers, CausalEncoder])
def test_module(kind):
    check(torch.jit.script(kind().eval()), matrices(), dynamic=ROWS)


class PaddedEncoder(CausalEncoder):
    def forward(self, x, padding):
        return self.encoder(x, src_key_padding_mask=padding)


@pytest.mark.filterwarnings("ignore")
def test_an_encoder_that_was_traced_on_nested_tensors():
    lengths = [torch.tensor([[5], [3]]), torch.tensor([[2], [4], [1]])]
    inputs = [(torch.randn(len(n), 5, 4), torch.arange(5) >= n) for n in lengths]
    with torch.no_grad():
        traced = torch.jit.trace(PaddedEncoder().eval(), inputs[0])
    assert "_nested_tensor_from_mask" in str(traced.inlined_graph)
    check(traced, inputs, dynamic={0: {0: "batch"}, 1: {0: "batch"}})


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 3, bidirectional=True)

    def forward(self, x, lengths):
        output, last = self.gru(rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))
        return rnn.pad_packed_sequence(output, True), last


@pytest.mark.parametrize("scripted", [False, True])
def test_packed_sequences(scripted):
    model = torch.jit.script(Packed().eval()) if scripted else Packed().eval()
    inputs = [(torch.randn(len(n), 7, 4), torch.tensor(n)) for n in ([2, 5, 3], [7, 1], [4])]
    check(model, inputs, dynamic={0: {0: "batch"}, 1: {0: "batch"}}, notes=None)


@pytest.mark.filterwarnings("ignore:.*in scripting")
def test_faster_rcnn():
    pytest.importorskip("torchvision")
    inputs = [([torch.rand(3, 64, 80)],), ([torch.rand(3, 90, 70)],)]
    model = torch.jit.script(detector("FasterRCNN").eval())
    axes = ([{1: "height", 2: "width"}],)
    check(model, inputs, dynamic_shapes=axes, notes=["state"], atol=1e-3)
