"""opcast.compile, load and the torch.compile backend."""

import collections
import copy
import dataclasses
import inspect
import json
import random
import subprocess
import sys
import textwrap

import onnx
import pytest
import torch
from harness import Function
from torch import nn

import opcast
from benchmarks import reference_models
from opcast._api.backend import backend
from opcast._run import providers as _providers

BATCH = ({0: "batch"},)
CUSTOM_OP = """
import torch

@torch.library.custom_op("opcast_tests::ranked", mutates_args=())
def ranked(x: torch.Tensor, scale: float) -> torch.Tensor:
    return torch.from_numpy(x.numpy().argsort().astype("float32") * scale)

ranked.register_fake(lambda x, scale: torch.empty_like(x))
"""
exec(CUSTOM_OP, {})

Scores = collections.namedtuple("Scores", "best values")


class WithCustomOp(nn.Module):
    def __init__(self):
        super().__init__()
        self.before = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 6))
        self.after = nn.Sequential(nn.Linear(6, 5), nn.GELU(), nn.Linear(5, 3))
        self.eval()

    def forward(self, x, *, scale=0.5):
        y = self.after(torch.ops.opcast_tests.ranked(self.before(x), scale))
        return {"scores": Scores(y.argmax(1), y), "rows": x.shape[0], "nothing": None}


def kinds(module):
    """Without the steps that only read sizes."""
    steps = module.manifest["steps"]
    return [s["kind"] for s in steps if any("sizes" not in call for call in s.get("calls", [{}]))]


def torch_ops(module):
    return {call.get("op") for step in module.manifest["steps"] for call in step.get("calls", ())}


def assert_same_calls(module, model, *calls):
    for args in calls:
        with torch.no_grad():
            torch.testing.assert_close(module(*args), model(*args), rtol=1e-3, atol=1e-4)


def rows(*counts):
    return [(torch.randn(count, 4),) for count in counts]


def run_python(code, folder):
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)


def test_a_custom_op_splits_the_model_in_three_also_after_loading(tmp_path):
    model, (example, other) = WithCustomOp(), rows(2, 5)
    module = opcast.compile(model, example, dynamic_shapes=BATCH)
    assert kinds(module) == ["onnx", "torch", "onnx"]
    assert inspect.signature(module.forward) == inspect.signature(model.forward)
    assert_same_calls(module, model, example, other)
    assert type(module(x=other[0])["scores"]) is Scores and type(module(*other)["rows"]) is int

    module.save(tmp_path / "bundle")
    torch.save((other[0], tuple(model(*other)["scores"])), tmp_path / "data.pt")
    check = """
        import opcast
        x, expected = torch.load("data.pt")
        module = opcast.load("bundle")
        assert [step["kind"] for step in module.manifest["steps"]].count("onnx") == 2
        scores = module(x)["scores"]
        torch.testing.assert_close((scores.best, scores.values), expected)
    """
    run_python(CUSTOM_OP + textwrap.dedent(check), tmp_path)


def test_a_call_that_the_graph_was_not_made_for_is_rejected():
    shapes = ({0: torch.export.Dim("batch", max=4)},)
    module, x = opcast.compile(WithCustomOp(), rows(2)[0], dynamic_shapes=shapes), torch.ones(2, 4)
    module(x, scale=0.5)
    for call, message in [
        (lambda: module(x, scale=2.0), "'scale' is fixed"),
        (lambda: module(x, scale=x), "'scale'"),
        (lambda: module(), "'x' is missing"),
        (lambda: module(x.double()), "float32"),
        (lambda: module(x[:, :3]), "axis 1"),
        (lambda: module(x.repeat(3, 1)), "to 4"),
    ]:
        with pytest.raises(opcast.UsageError, match=message):
            call()


def test_options_choose_what_stays_in_torch(tmp_path, capsys):
    model, inputs = WithCustomOp(), rows(2)
    program = torch.export.export(model, inputs[0])
    for source, option, op in [
        (program, {"torch_executed_ops": ["aten::tanh"]}, "aten::tanh"),
        (program, {"torch_executed_ops": [torch.ops.aten.gelu.default]}, "aten::gelu"),
        (program, {"torch_executed_modules": [nn.GELU]}, "aten::gelu"),
        (program, {"torch_executed_modules": ["before"]}, "aten::tanh"),
        (model, {"torch_executed_modules": [model.after]}, "aten::gelu"),
    ]:
        module = opcast.compile(source, inputs[0], min_block_size=1, **option)
        assert torch_ops(module) & {"aten::tanh", "aten::gelu"} == {op}
        assert_same_calls(module, model, *inputs)
    assert kinds(opcast.compile(program, min_block_size=50)) == ["torch"]
    with pytest.warns(opcast.ExportWarning, match="aten::topk"):
        opcast.compile(program, torch_executed_ops=["aten::topk"])
    with pytest.raises(opcast.UnsupportedError, match="opcast_tests::ranked"):
        opcast.compile(program, require_full_compilation=True)
    report = opcast.compile(program, dryrun=tmp_path / "report.txt")
    assert "opcast_tests::ranked" in report
    assert report == (tmp_path / "report.txt").read_text() and report in capsys.readouterr().out


def test_a_missing_provider_is_an_error():
    with pytest.raises(opcast.UsageError, match="NoSuchExecutionProvider"):
        opcast.compile(WithCustomOp(), rows(2)[0], providers=["NoSuchExecutionProvider", "cpu"])


def test_tensorrt_profiles_follow_the_ranges():
    ports = [{"name": "x", "shape": ["n", "2*n + 1", 3]}, {"name": "fixed", "shape": [2]}]
    assert _providers.shape_profile(ports, {"n": [0, 8]}, {"n": 2}) == {
        "trt_profile_min_shapes": "x:1x3x3",
        "trt_profile_opt_shapes": "x:2x5x3",
        "trt_profile_max_shapes": "x:8x17x3",
    }
    assert _providers.shape_profile(ports, {"n": [0, None]}, {"n": 2}) == {}


@pytest.mark.filterwarnings("ignore::opcast.ExportWarning")
@pytest.mark.parametrize("forced", [[], ["aten::embedding", "aten::layer_norm"]])
def test_bart_for_tensorrt_8_has_no_int64_at_a_boundary(forced, tmp_path):
    bart = reference_models.build("bart", small=True)
    module = opcast.compile(
        bart.model,
        bart.inputs[0],
        dynamic_shapes=bart.dynamic_shapes,
        target="tensorrt-8",
        torch_executed_ops=forced,
    )
    assert torch_ops(module) >= set(forced) if forced else kinds(module) == ["onnx"]
    assert_same_calls(module, bart.model, *bart.inputs)
    module.save(tmp_path)
    for path in tmp_path.glob("*.onnx"):
        onnx.checker.check_model(path, full_check=True)
        graph = onnx.load(path).graph
        types = {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)}
        assert onnx.TensorProto.INT64 not in types


@pytest.mark.parametrize(
    "widen",
    [
        lambda x: x.to(torch.int64),
        lambda x: x.to("cpu", torch.int64),
        lambda x: x.to(torch.zeros(1, dtype=torch.int64)),
        lambda x: x.to(dtype=torch.int64, device="cpu"),
        lambda x: x.argmax(1, keepdim=True),
    ],
)
@pytest.mark.filterwarnings("ignore::opcast.ExportWarning")
def test_torch_gets_the_int64_that_it_needs(widen):
    model = Function(lambda x: nn.functional.one_hot(widen(x.sigmoid() * 3), 4) + 1)
    options = {"target": "tensorrt-8", "torch_executed_ops": ["aten::one_hot"], "min_block_size": 1}
    module = opcast.compile(model, rows(2)[0], **options)
    assert kinds(module) == ["onnx", "torch", "onnx"]
    assert_same_calls(module, model, *rows(2))


@pytest.mark.filterwarnings("ignore::opcast.ExportWarning")
def test_a_value_that_would_overflow_names_its_tensor():
    class Scaled(nn.Module):
        def forward(self, counts, weights):
            return counts * 1000 + 1, weights * 2

    model, counts, weights = Scaled().eval(), torch.tensor([1, -7]), torch.ones(2).double()
    module = opcast.compile(model, (counts, weights), target="tensorrt-8", min_block_size=1)
    assert_same_calls(module, model, (counts, weights), (counts * 1000, weights * torch.inf))
    for factor in (2**40, 2**22):
        with pytest.raises(opcast.Error, match="'counts'"):
            module(counts * factor, weights)
    with pytest.raises(opcast.Error, match="'weights'"):
        module(counts, weights * 1e300)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        x[0].mul_(2)
        self.total.add_(x.sum(0).tanh())
        return x.cumsum(1) + self.total


@pytest.mark.parametrize("kind", ["module", "script", "program"])
def test_mutated_inputs_and_buffers_are_written_back(kind, tmp_path):
    model, twin = Stateful().eval(), Stateful()
    source = torch.export.export(model, rows(2)[0]) if kind == "program" else model
    source = torch.jit.script(model) if kind == "script" else source
    module = opcast.compile(source, rows(2)[0], torch_executed_ops=["aten::tanh"], min_block_size=1)

    def step(module):
        (x,) = rows(2)[0]
        same = x.clone()
        torch.testing.assert_close((module(x), x), (twin(same), same))

    step(module)
    step(module)
    torch.testing.assert_close(model.total, twin.total)
    original, module = module, copy.deepcopy(module)
    step(module)
    assert module.manifest == original.manifest and not torch.equal(model.total, twin.total)
    for _ in range(2):
        module.save(tmp_path)
        module = opcast.load(tmp_path)
        step(module)


@torch.jit.script
def looping(x: torch.Tensor, count: torch.Tensor):
    for _ in range(int(count)):
        x = x.sin() * 2 + 1
        x = torch.tanh(x) if bool(x.sum() > 6) else x - 1
    return x, x.shape[0]


def test_a_fallback_inside_a_branch_inside_a_loop():
    calls = [(torch.randn(n, 4), torch.tensor(count)) for n, count in ((2, 3), (5, 4), (1, 0))]
    options = {"torch_executed_ops": ["aten::tanh"], "min_block_size": 1}
    module = opcast.compile(looping, calls[0], dynamic_shapes=({0: "n"}, None), **options)
    assert "loop" in kinds(module)
    assert_same_calls(module, looping, *calls)


@dataclasses.dataclass
class Halves:
    left: torch.Tensor
    right: torch.Tensor


def test_bfloat16_and_dataclasses_cross():
    model = Function(lambda x: Halves(x[:, :2].T.contiguous().flip(0), x[:, 2:].neg()))
    x = torch.randn(3, 4).bfloat16()
    result = opcast.compile(model, x, torch_executed_ops=["aten::flip"], min_block_size=1)(x)
    assert type(result) is Halves
    torch.testing.assert_close(vars(result), vars(model(x)))


class Tangled(nn.Module):
    """Views, writes through them, lists, scalars and sizes that depend on data."""

    def forward(self, x):
        y = x.transpose(0, 1).clone()
        y[1:3].mul_(2)
        first, second = y.chunk(2)
        top, index = (first + second).topk(1, dim=0)
        y.masked_fill_(y > 1, 0.5)
        positions = torch.arange(x.shape[0]) + index.reshape(-1)
        kept = y[y < 0]
        return torch.cat([top, y]).view(-1, x.shape[0]), positions, kept / (kept.shape[0] + 1)


def programs():
    yield Tangled().eval(), rows(3, 6), BATCH
    for name in ("gpt2", "lstm", "transformer_encoder", "convnext_tiny"):
        reference = reference_models.build(name, small=True)
        yield reference.model, reference.inputs[:2], reference.dynamic_shapes


@pytest.mark.filterwarnings("ignore::opcast.ExportWarning")
def test_forcing_random_ops_into_torch_never_changes_the_outputs():
    choose = random.Random(0)
    for model, inputs, shapes in programs():
        program = opcast.export(model, inputs[0], dynamic_shapes=shapes).exported_program
        flat = Function(
            lambda *args, model=model: tuple(torch.utils._pytree.tree_leaves(model(*args)))
        )
        targets = [node.target for node in program.graph.nodes]
        ops = sorted({op.name() for op in targets if isinstance(op, torch._ops.OpOverload)})
        for share in (0.2, 0.5, 0.8, 1.0):
            module = opcast.compile(
                program,
                inputs[0],
                torch_executed_ops=choose.sample(ops, max(1, int(share * len(ops)))),
                target=choose.choice(["onnxruntime", "tensorrt-8"]),
                min_block_size=choose.randint(1, 3),
            )
            assert_same_calls(module, flat, *inputs)


def test_a_bundle_with_a_second_target_runs_without_torch(tmp_path):
    model, (x,) = Function(lambda x: (x.sin() + 1).erf().cos() * 2), rows(2)[0]
    options = {"torch_executed_ops": ["aten::erf"], "min_block_size": 1}
    module = opcast.compile(model, x, target="tensorrt", fallback_target="onnxruntime", **options)
    assert [step["fallback"] for step in module.manifest["steps"]] == [False, True, False]
    module.save(tmp_path / "bundle")
    code = f"""
        import sys; sys.modules["torch"] = None
        import numpy, opcast
        result = opcast.load("bundle")(numpy.array({x.tolist()}, "float32"))
        numpy.testing.assert_allclose(result, {model(x).tolist()}, rtol=1e-4)
    """
    run_python(textwrap.dedent(code), tmp_path)


def test_a_bundle_from_the_command(tmp_path):
    model, inputs = WithCustomOp().before, rows(2)
    torch.export.save(torch.export.export(model, inputs[0]), tmp_path / "model.pt2")
    command = ["opcast", "partition", "model.pt2", "-o", "bundle", "--torch-op", "aten::tanh"]
    subprocess.run([*command, "--min-block-size", "1"], cwd=tmp_path, check=True)
    assert_same_calls(opcast.load(tmp_path / "bundle"), model, *inputs)


def test_bad_bundles_and_folders(tmp_path):
    module = opcast.compile(WithCustomOp(), rows(2)[0])
    (tmp_path / "mine.txt").write_text("keep")
    with pytest.raises(opcast.WriteError, match="mine.txt"):
        module.save(tmp_path)
    with pytest.raises(opcast.FormatError):
        opcast.load(tmp_path)
    module.save(tmp_path / "bundle")
    for change, message in [
        (lambda m: m.update(version=2), "version"),
        (lambda m: m.pop("steps"), "steps"),
        (lambda m: m["steps"][0].update(file="../mine.txt"), "mine.txt"),
        (lambda m: m["steps"][1]["calls"][0].update(op="aten::from_file"), "may not call"),
        (lambda m: m["steps"][1]["calls"][0].update(op="absent::op"), "import the library"),
    ]:
        change(manifest := copy.deepcopy(module.manifest))
        (tmp_path / "bundle/manifest.json").write_text(json.dumps(manifest))
        with pytest.raises(opcast.Error, match=message):
            opcast.load(tmp_path / "bundle")


def test_the_torch_compile_backend():
    model = WithCustomOp()
    compiled = torch.compile(model, backend=backend, options={"min_block_size": 1})
    assert_same_calls(compiled, model, *rows(2, 3, 5))
    with torch.no_grad():
        model.after[0].weight.neg_()
    assert_same_calls(compiled, model, *rows(5))
    with pytest.raises(opcast.Error, match="inference"):
        compiled(*rows(5)[0])["scores"].values.sum().backward()
