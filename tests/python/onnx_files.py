"""Writes ONNX files from ONNX's text form, and holds converted files to their originals."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import opcast


def floats(*shape):
    return np.random.default_rng([1, *shape]).normal(size=shape).astype(np.float32)


def parse(text, opset=18, **weights):
    domains = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{domains}]> {text}")
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def saved(model, folder, name="model.onnx"):
    (folder / name).write_bytes(model.SerializeToString())
    return folder / name


def run(path, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run(None, feeds)


def assert_alike(got, wanted, atol=1e-5):
    if isinstance(wanted, list):
        for pair in zip(got, wanted, strict=True):
            assert_alike(*pair, atol)
    elif wanted is None:
        assert got is None
    else:
        np.testing.assert_allclose(got, wanted, 1e-4, atol, strict=True)


def check(model, folder, *runs, opset, atol=1e-5, **options):
    """Returns the model at `opset`, which must give the original's results on each run."""
    source, result = saved(model, folder), folder / "moved.onnx"
    opcast.convert(source, result, opset_version=opset, **options)
    onnx.checker.check_model(result, full_check=True)
    assert runs
    for feeds in runs:
        assert_alike(run(result, feeds), run(source, feeds), atol)
    moved = onnx.load(result)
    assert [entry.version for entry in moved.opset_import if not entry.domain] == [opset]
    return moved


def ports(values):
    return {
        value.name: [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in values
    }


def layer():
    """Its weight is large enough for a data file."""
    return parse(
        """layer (float[batch,32] x) => (float[batch,16] y) {
            ["/fc/MatMul"] p = MatMul(x, w)
            ["/act/Softplus"] s = Softplus(p)
            ["/head/Mul"] y = Mul(s, p)
        }""",
        w=floats(32, 16),
    )


def with_data_file(folder, location="model.onnx.data"):
    """Saves `layer` with its weight at `location`, and returns the bytes that belong there."""
    model = layer()
    weight = model.graph.initializer[0]
    data = weight.raw_data
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=str(location))
    return saved(model, folder), data
