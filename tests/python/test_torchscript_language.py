"""Scripted code: control flow, lists, optionals and state, against PyTorch."""

import copy
import enum
import math
from typing import NamedTuple

import numpy as np
import pytest
import torch
from harness import assert_same, check, eager, export, op_types, refusal, session
from torch import Tensor, nn

import opcast

ROWS = {0: {0: "rows"}}


def matrices():
    """Several lengths, and sums of both signs."""
    return [(torch.randn(rows, 3) + shift,) for rows, shift in [(4, 1), (1, -2), (7, -1), (2, 2)]]


def early_return(x):
    if x.sum() > 0:
        return x * 2
    if x.size(0) > 3:
        return x[:2] - 1
    return -x


def break_and_continue(x):
    total = torch.zeros(3)
    for i in range(x.size(0)):
        if x[i, 0] < -1.5:
            break
        if i % 2 == 1:
            continue
        total += x[i]
    return total


def return_from_loop(x):
    for i in range(x.size(0)):
        if x[i, 1] > 0.5:
            return x[i] * i
    return x[0]


def while_on_data(x):
    steps, scale = 0, 1.0
    while x.abs().max() > 0.1:
        x = x / 2
        steps += 1
        scale *= 1.5
    return x * scale, steps


def writes_in_both_branches(x):
    y = x.clone()
    column = y[:, 1]
    if x.sum() > 0:
        y[0] = 5.0
        y += 1
    else:
        column.mul_(3)
    return y, column * 1


def nested_loops(x):
    out = torch.zeros(x.size(0), x.size(0))
    for i in range(x.size(0)):
        for j in range(i + 1):
            out[i, j] = x[i].dot(x[j])
    return out


def growing_tensor(x):
    kept = x[:0]
    for row in x:
        if row[0] > 0:
            kept = torch.cat([kept, row[None]])
    return kept


def unbound_rows(x):
    rows = x.unbind(0)
    outputs: list[Tensor] = []
    state = torch.zeros(3)
    for i in range(len(rows)):
        state = torch.tanh(state + rows[i])
        outputs += [state]
    return torch.stack(outputs[::-1])


def ragged_list(x):
    parts = [x[:1]]
    for i in range(x.size(0)):
        parts.insert(i // 2, x[: i + 1] * i)
    parts[0] = parts[-1] + 1
    return torch.cat(parts), parts[1], len(parts)


def split_pieces(x):
    return torch.stack([piece.sum(0) for piece in x.split(2)])


def list_of_numbers(x):
    picked = [0]
    for i in range(x.size(0)):
        if x[i, 2] > 0:
            picked.append(i)
    picked.reverse()
    return x[torch.tensor(picked)], sum(picked), max(picked), 2 in picked


def constant_list_at_run_time_index(x):
    weights = [0.5, 2.0, -1.0]
    choices = [x, -x, x * x]
    return choices[x.size(0) % 3] * weights[int(x.argmax()) % 3]


def optional_across_loop(x):
    best: Tensor | None = None
    for i in range(x.size(0)):
        best = x[i] if best is None else torch.maximum(best, x[i])
    assert best is not None
    return best


def dict_across_branch(x):
    table = {"a": x, "b": x + 1}
    if x.sum() > 0:
        table["a"] = table["b"] * 2
    return table


def python_numbers(x):
    n = x.size(0)
    return x * math.sqrt(n) + 2**n + (-7) // n + (-7) % n + math.ceil(n / 2) + math.log(8, 2)


def long_static_loop(x):
    for i in range(2000):
        x = x * 0.999 + i % 3
    return x


def swapped_pair(x):
    a, b = x[0], x[0] * 0 + 1
    for _ in range(x.size(0)):
        a, b = b, a + b
    return a, b


def without_gradients(x):
    with torch.no_grad():
        future = torch.jit.fork(early_return, x)
    return torch.jit.wait(future).to(torch.float64).to(x.device)


@pytest.mark.parametrize(
    "function",
    [
        early_return,
        break_and_continue,
        return_from_loop,
        while_on_data,
        writes_in_both_branches,
        nested_loops,
        growing_tensor,
        unbound_rows,
        ragged_list,
        split_pieces,
        list_of_numbers,
        constant_list_at_run_time_index,
        optional_across_loop,
        dict_across_branch,
        python_numbers,
        long_static_loop,
        swapped_pair,
        without_gradients,
    ],
    ids=lambda function: function.__name__,
)
def test_matches_pytorch(function):
    program = export(torch.jit.script(function), matrices()[0], dynamic=ROWS)
    loaded = session(program.model_proto)
    for (x,) in matrices():
        assert_same(loaded.run(None, {"x": x.numpy()}), eager(function, (x,)))


def test_known_conditions_and_checks_leave_no_if():
    def function(x):
        if x.size(0) > 100:
            raise ValueError("too long")
        if x.dim() == 2 and x.dtype == torch.float32:
            x = x.relu()
        return x

    program = check(torch.jit.script(function), matrices(), dynamic=ROWS)
    assert op_types(program) == ["Relu"]
    metadata = {entry.key: entry.value for entry in program.model_proto.metadata_props}
    assert "test_torchscript_language.py" in metadata["opcast.guards"]


def test_a_long_loop_is_not_unrolled():
    program = export(torch.jit.script(long_static_loop), matrices()[0])
    assert "Loop" in op_types(program)
    assert len(op_types(program)) < 20


def ranks_differ(x):
    return x if x.sum() > 0 else x[0]


def writes_to_either(x):
    a, b = x + 1, x + 2
    either = a if x.sum() > 0 else b
    either += 1
    return a


def changes_an_item(x):
    state = x[0].clone()
    kept: list[Tensor] = []
    for i in range(x.size(0)):
        state += x[i]
        kept.append(state)
    return torch.stack(kept)


def appends_to_either(x):
    a, b = [x], [-x]
    either = a if x.sum() > 0 else b
    either.append(x)
    return torch.cat(a)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (ranks_differ, "rank 2 and 1"),
        (writes_to_either, "may or may not share memory"),
        (changes_an_item, "may or may not share memory"),
        (appends_to_either, "second name"),
    ],
)
def test_refuses_what_a_graph_cannot_express(function, message):
    assert message in refusal(torch.jit.script(function), matrices()[0], dynamic=ROWS)


def optional_in_and_out(x, bias: Tensor | None = None) -> Tensor | None:
    if bias is None:
        return None
    return x + bias


def test_optional_input_and_output():
    x, bias = torch.randn(2, 3), torch.randn(3)
    loaded = session(export(torch.jit.script(optional_in_and_out), (x, bias)).model_proto)
    assert loaded.run(None, {"x": x.numpy()}) == [None]
    assert_same(loaded.run(None, {"x": x.numpy(), "bias": bias.numpy()}), [(x + bias).numpy()])


def test_optional_input_is_required_at_an_old_opset():
    inputs = [(torch.randn(2, 3), torch.randn(3))]
    check(torch.jit.script(optional_in_and_out), inputs, opset=13, notes=["capture"])


class Box(NamedTuple):
    low: Tensor
    high: Tensor


class Mode(enum.Enum):
    ADD = 1
    SUBTRACT = 2


class Structured(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({"up": nn.Linear(3, 3), "down": nn.Linear(3, 3)})
        self.mode = Mode.SUBTRACT

    def forward(self, box: Box, extra: list[Tensor], table: dict[str, Tensor], gain: float = 2.0):
        x = box.low - extra[1] if self.mode == Mode.SUBTRACT else box.low + extra[0]
        for name, layer in self.layers.items():
            x = layer(x) * table[name]
        return Box(x * gain, box.high + extra[0])

    @torch.jit.export
    def repeat(self, x, times: int, gain: float, negate: bool):
        for _ in range(times):
            x = self.layers["up"](x) * gain
        return -x if negate else x


def test_nested_inputs_and_outputs_get_readable_names():
    a, b, c, d, e, f = torch.randn(6, 2, 3)
    inputs = (Box(a, b), [c, d], {"up": e, "down": f})
    graph = check(torch.jit.script(Structured().eval()), [inputs]).model_proto.graph
    names = ["box_low", "box_high", "extra_0", "extra_1", "table_up", "table_down"]
    assert [port.name for port in graph.input] == names
    assert [port.name for port in graph.output] == ["low", "high"]


def test_another_method_with_numbers_at_run_time(tmp_path):
    model = torch.jit.script(Structured().eval())
    model.save(tmp_path / "model.pt")
    specs = ["float32[2,3]", "times:int", "gain:float", "negate:bool"]
    program = opcast.convert(tmp_path / "model.pt", inputs=specs, method="repeat")
    loaded, x = session(program.model_proto), torch.randn(2, 3)
    for times, gain, negate in [(0, 1.0, False), (3, 0.5, True)]:
        feed = {"x": x, "times": times, "gain": gain, "negate": negate}
        actual = loaded.run(None, {name: np.asarray(value) for name, value in feed.items()})
        assert_same(actual, eager(model.repeat, (x, times, gain, negate)))
    with pytest.raises(opcast.UsageError, match=r"\[forward, repeat\]"):
        opcast.convert(tmp_path / "model.pt", inputs=specs, method="other")


class Counter(nn.Module):
    previous: Tensor | None

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))
        self.calls = 0
        self.previous = None

    def forward(self, x):
        self.total += x
        self.calls += 1
        previous = self.previous
        self.previous = x * 2
        return self.total / self.calls + (x if previous is None else previous)


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = torch.ones(1, 3)

    def forward(self, x):
        self.seen = torch.cat([self.seen, x[None]])
        return self.seen.mean(0)


class Resetting(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory = torch.zeros(0)

    def forward(self, x):
        for i in range(2):
            if x[i] > 0.8:
                self.memory = torch.zeros(0)
        if len(self.memory) == 0:
            self.memory = torch.zeros(1, 3)
        self.memory = self.memory + x
        return self.memory * 2


@pytest.mark.parametrize("kind", [Counter, Cache, Resetting])
def test_state_becomes_inputs_and_outputs(kind):
    model = torch.jit.script(kind().eval())
    loaded = session(export(model, (torch.randn(3),), state_io=True).model_proto)
    dtypes = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": bool}
    states = {
        port.name: np.zeros([n if isinstance(n, int) else 0 for n in port.shape], dtypes[port.type])
        for port in loaded.get_inputs()[1:]
    }
    reference = copy.deepcopy(model)
    for x in torch.randn(4, 3):
        y, *following = loaded.run(None, {"x": x.numpy()} | states)
        states = dict(zip(states, following, strict=True))
        assert_same([y], [reference(x).numpy()])


def test_state_is_noted_without_state_io():
    check(torch.jit.script(Counter().eval()), [(torch.randn(3),)], notes=["state"], extra_outputs=1)


def double_input(module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0] * 2


def add_input(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + inputs[0]


def test_hooks_of_the_top_module_run():
    model = nn.Linear(3, 3).eval()
    model.register_forward_pre_hook(double_input)
    model.register_forward_hook(add_input)
    (x,) = matrices()[0]
    loaded = session(export(torch.jit.script(model), (x,)).model_proto)
    assert_same(loaded.run(None, {"input": x.numpy()}), eager(model, (x,)))


def test_traced_sizes_stay_dynamic_and_traced_numbers_stay_weak():
    def function(x):
        half = x[: x.size(0) // 2 + 1].reshape(-1, x.shape[1], 1)
        return half * 0.5, (x > 0).long() * 0.5, x.sum() * 0.5, torch.arange(x.size(0))

    loaded = session(
        export(torch.jit.trace(function, matrices()[0]), matrices()[0], dynamic=ROWS).model_proto
    )
    for (x,) in matrices():
        assert_same(loaded.run(None, {"x": x.numpy()}), eager(function, (x,)))


def test_live_weights_stay_tied_and_untouched():
    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64)).eval()
    model[2].weight = model[0].weight
    scripted = torch.jit.script(model)
    graph = check(scripted, [(torch.randn(2, 64),)]).model_proto.graph
    assert [tensor.name for tensor in graph.initializer if len(tensor.dims) == 2] == ["0.weight"]
    assert torch.equal(next(scripted.parameters()), model[0].weight)


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        return self.attention(x, x, x)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 6, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(12, 4, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)


def convolutional():
    return nn.Sequential(
        nn.Conv1d(5, 4, 3, padding=1),
        nn.BatchNorm1d(4),
        nn.ReLU(True),
        nn.Upsample(scale_factor=2),
        nn.GroupNorm(2, 4),
        nn.MaxPool1d(2),
        nn.Dropout(),
        nn.AdaptiveAvgPool1d(1),
        nn.Softmax(1),
    )


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("make", [SelfAttention, Recurrent, encoder, convolutional])
def test_scripted_layers(make, frozen):
    model = torch.jit.script(make().eval())
    inputs = [(torch.randn(batch, 5, 8),) for batch in (2, 1, 3)]
    program = check(torch.jit.freeze(model) if frozen else model, inputs, dynamic=ROWS)
    assert "If" not in op_types(program)
