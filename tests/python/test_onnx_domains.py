"""Nodes of other domains in an ONNX file: they pass through, or become standard ones."""

import numpy as np
import onnx
import pytest
from onnx_files import check, floats, parse, saved

import opcast

WEIGHTS = {
    "gain": floats(16),
    "bias": floats(16)[::-1].copy(),
    "w": floats(16, 16) / 4,
    "qkv": floats(16, 48) / 4,
    "qkv_bias": floats(48),
    "bytes": np.arange(256, dtype=np.uint8).reshape(16, 16),
    "nibbles": np.arange(128, dtype=np.uint8).reshape(16, 1, 8) * 7,
    "step": np.float32(0.05),
    "zero": np.uint8(120),
    "cos": np.cos(floats(9, 4)),
    "sin": np.sin(floats(9, 4)),
    "start": np.array([1]),
    "wide": (floats(16, 48) * 8 + 120).astype(np.uint8),
    "middle": np.uint8(0),
    "rows": np.array([-1, 16]),
    "row": np.arange(110, 126, dtype=np.uint8),
    "image": np.array([0, 1, -1, 16]),
    "filter": floats(1, 1, 3, 3),
    "scales": floats(16, 1) / 50,
}
IDS = "a = Abs(x) ids64 = ArgMax<axis=2, keepdims=0>(a) ids = Cast<to=6>(ids64) "
Q, SCALING = "q = QuantizeLinear(x, step, zero) ", "step, zero"
DQ = " y = DequantizeLinear(s, step, zero)"
AS_X = " shape = Shape(x) y = Reshape(r, shape)"
FUSED = [
    "y = ms.BiasGelu(x, bias)",
    "y = ms.FastGelu(x, bias)",
    "y = ms.QuickGelu<alpha=1.5>(x)",
    "y = ms.FusedMatMul<alpha=0.5, transB=1>(x, w)",
    "s = Tanh(x) y = ms.SkipLayerNormalization(x, s, gain, bias, bias)",
    "s = Tanh(x) y = ms.SkipSimplifiedLayerNormalization(x, s, gain)",
    "y = ms.Attention<num_heads=2, unidirectional=1>(x, qkv, qkv_bias)",
    "k = Tanh(x) y = ms.MultiHeadAttention<num_heads=4>(x, k, x, qkv_bias)",
    "y = ms.RotaryEmbedding<num_heads=2, rotary_embedding_dim=8>(x, start, cos, sin)",
    "y = ms.DynamicQuantizeMatMul(x, bytes, step, zero, bias)",
    "y = ms.MatMulNBits<K=16, N=16, bits=4, block_size=16>(x, nibbles, gain)",
    f"{Q} s = ms.QLinearAdd(q, {SCALING}, q, {SCALING}, {SCALING}) {DQ}",
    f"{Q} s = ms.QLinearSigmoid(q, {SCALING}, {SCALING}) {DQ}",
    f"{Q} s = ms.QLinearLeakyRelu<alpha=0.3333>(q, {SCALING}, {SCALING}) {DQ}",
    f"{Q} c = Less(x, gain)"
    f" s = ms.QLinearWhere(c, q, {SCALING}, zero, step, middle, {SCALING}) {DQ}",
    f"{Q} y = ms.MatMulIntegerToFloat(q, bytes, step, step, zero, zero, bias)",
    f"{Q} y = ms.QAttention<num_heads=2>(q, wide, qkv_bias, step, step, , zero, zero)",
    f"{Q} m = Reshape(q, rows) r = ms.QGemm<transB=1>(m, {SCALING}, bytes, {SCALING}) {AS_X}",
    f'm = Reshape(x, rows) r = ms.FusedGemm<activation="Tanh", transB=1>(m, w, bias) {AS_X}',
    'm = Reshape(x, image) r = ms.FusedConv<pads=[1,1,1,1], activation="Clip",'
    f" activation_params=[0.0, 0.5]>(m, filter) {AS_X}",
    f"{IDS} y, lengths = ms.EmbedLayerNormalization(ids, , w, w, , gain, bias)",
    f"{IDS} y, lengths = ms.QEmbedLayerNormalization(ids, , bytes, bytes, , row, row, ,"
    " step, step, , step, step, zero, zero, , zero, zero)",
    f"{IDS} y = ms.GatherBlockQuantized<bits=8, block_size=16>(bytes, ids, scales)",
]


@pytest.mark.parametrize("nodes", FUSED, ids=lambda text: text.split("ms.")[1][:20])
@pytest.mark.parametrize("target", ["onnx", "onnxruntime"])
def test_onnxruntimes_own_operators(nodes, target, tmp_path):
    nodes = nodes.replace("ms.", "com.microsoft.")
    model = parse(f"g (float[n,t,16] x) => (float[n,t,16] y) {{ {nodes} }}", **WEIGHTS)
    runs = [{"x": floats(1, 2, 16)}, {"x": floats(3, 7, 16)}]
    moved = check(model, tmp_path, *runs, opset=13, target=target, atol=1e-4)
    assert any(node.domain for node in moved.graph.node) == (target == "onnxruntime")


@pytest.mark.parametrize("window", [-1, 3])
def test_grouped_attention_over_a_cache(window, tmp_path):
    model = parse(
        f"""g (float[1,t,32] q, float[1,t,16] k, float[1,t,16] v, float[1,1,p,16] keys,
               float[1,1,p,16] values, int32[1] last, int32 total)
           => (float[1,t,32] y, float[1,1,?,16] new_keys, float[1,1,?,16] new_values) {{
            y, new_keys, new_values = com.microsoft.GroupQueryAttention
                <num_heads=2, kv_num_heads=1, do_rotary=1, local_window_size={window}>
                (q, k, v, keys, values, last, total, cos, sin)
        }}""",
        cos=np.cos(floats(9, 8)),
        sin=np.sin(floats(9, 8)),
    )
    runs = [
        {"q": floats(1, t, 32), "k": floats(1, t, 16), "v": np.tanh(floats(1, t, 16))}
        | {"keys": floats(1, 1, p, 16), "values": np.tanh(floats(1, 1, p, 16))}
        | {"last": np.int32([p + t - 1]), "total": np.array(p + t, np.int32)}
        for p, t in ((0, 5), (5, 1))
    ]
    moved = check(model, tmp_path, *runs, opset=13, target="onnx")
    assert not any(node.domain for node in moved.graph.node)


@pytest.mark.parametrize("columns", [(), (16,)])
def test_a_dynamically_quantised_lstm(columns, tmp_path):
    model = parse(
        """g (float[t,n,4] x) => (float[t,2,n,4] y) {
            y = com.microsoft.DynamicQuantizeLSTM<hidden_size=4, direction="bidirectional">
                (x, w, w, , , , , , scale, zero, scale, zero)
        }""",
        w=(floats(2, 4, 16) * 10 + 128).astype(np.uint8),
        scale=np.abs(floats(2, *columns)) / 50,
        zero=np.full((2, *columns), 128, np.uint8),
    )
    feeds = {"x": floats(5, 3, 4)}
    check(model, tmp_path, feeds, opset=13, strict=True)
    with pytest.warns(opcast.ExportWarning, match="does not round"):
        check(model, tmp_path, feeds, opset=13, target="onnx", atol=0.01)


def test_a_node_of_a_domain_that_the_target_has_passes_through(tmp_path):
    model = parse(
        """g (float[n,2] x) => (float[n,2] y) {
            a = ai.onnx.ml.Scaler<offset=[1.0, 2.0], scale=[0.5, 3.0]>(x)
            y = Mish(a)
        }"""
    )
    moved = check(model, tmp_path, {"x": floats(3, 2)}, opset=11)
    assert moved.graph.node[0].op_type == "Scaler"


@pytest.mark.filterwarnings("ignore::opcast.ExportWarning")
def test_an_unknown_node_passes_through_only_when_asked(tmp_path):
    model = parse("g (float[n] x) => (float[n] y) { [plugin] y = local.Mystery<k=3>(x) }")
    source = saved(model, tmp_path)
    with pytest.raises(opcast.UnsupportedError, match=r"(?s)'plugin'.*--fallthrough"):
        opcast.convert(source)
    opcast.convert(source, tmp_path / "moved.onnx", fallthrough=True, opset_version=11)
    (node,) = onnx.load(tmp_path / "moved.onnx").graph.node
    assert (node.domain, node.op_type, node.attribute[0].i) == ("local", "Mystery", 3)
