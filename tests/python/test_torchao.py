"""Weights that torchao has quantised stay quantised, and give torchao's own results."""

import pytest
import torch
from harness import assert_same, export, op_types, run, session
from lowered import Mlp, relative_error, weight_bytes

import opcast

ao = pytest.importorskip("torchao.quantization")

GROUPS = ao.PerGroup(32)
ASYMMETRIC = ao.MappingType.ASYMMETRIC
# With the largest share of the float32 size.
WEIGHTS_ONLY = {
    "int8": (ao.Int8WeightOnlyConfig(), 0.28),
    "int8 in groups": (ao.Int8WeightOnlyConfig(granularity=GROUPS), 0.3),
    "int4": (ao.IntxWeightOnlyConfig(torch.int4, GROUPS), 0.17),
    "int4 with zero points": (ao.IntxWeightOnlyConfig(torch.int4, GROUPS, ASYMMETRIC), 0.18),
    "int4 by channel": (ao.IntxWeightOnlyConfig(torch.int4, ao.PerAxis(0)), 0.15),
    "float8": (ao.Float8WeightOnlyConfig(), 0.28),
}
DYNAMIC = {
    "int8": ao.Int8DynamicActivationInt8WeightConfig(),
    "int4": ao.Int8DynamicActivationIntxWeightConfig(torch.int4, GROUPS),
}
FLOAT_BYTES = 4 * 2 * 160 * 256


def quantised(config):
    model = Mlp(160)
    ao.quantize_(model, config)
    return model


def results(program, model, x):
    with torch.no_grad():
        return run(session(program.model_proto), (x,)), [model(x).numpy()]


@pytest.mark.parametrize("name", WEIGHTS_ONLY)
def test_weights_keep_their_bits(name, tmp_path):
    config, most_size = WEIGHTS_ONLY[name]
    model = quantised(config)
    shapes = ({0: torch.export.Dim("batch")},)
    exported = torch.export.export(model, (torch.randn(3, 160),), dynamic_shapes=shapes)
    torch.export.save(exported, tmp_path / "model.pt2")
    programs = [
        export(model, (torch.randn(3, 160),), dynamic={0: {0: "batch"}}),
        export(exported, ()),
        opcast.convert(tmp_path / "model.pt2"),
        opcast.convert(tmp_path / "model.pt2", target="onnx"),
    ]
    for program in programs:
        assert_same(*results(program, model, torch.randn(7, 160)))
        assert weight_bytes(program) < most_size * FLOAT_BYTES
    if "int4" in name and "channel" not in name:
        assert op_types(programs[0]).count("MatMulNBits") == 2
    for options in ({"opset_version": 13}, {"target": "tensorrt"}):
        program = opcast.convert(tmp_path / "model.pt2", **options)
        assert_same(*results(program, model, torch.randn(7, 160)))


@pytest.mark.parametrize("name", DYNAMIC)
def test_activations_are_rounded_as_torchao_rounds_them(name):
    model = quantised(DYNAMIC[name])
    program = export(model, (torch.randn(2, 3, 160),), dynamic={0: {0: "batch"}}, fallback=None)
    (actual,), (expected,) = results(program, model, torch.randn(5, 3, 160))
    # Now and then a value near a tie rounds the other way.
    assert relative_error(actual, expected) < 1e-3
    assert weight_bytes(program) < 0.28 * FLOAT_BYTES


def test_an_embedding():
    model = torch.nn.Sequential(torch.nn.Embedding(100, 64)).eval()
    config = ao.IntxWeightOnlyConfig(torch.int4, GROUPS)
    ao.quantize_(model, config, lambda module, _: isinstance(module, torch.nn.Embedding))
    ids = torch.randint(100, (2, 5))
    program = export(model, (ids,))
    assert_same(*results(program, model, ids))
    assert weight_bytes(program) < 0.17 * 4 * 100 * 64
