"""What the nodes of an ONNX file mean: each result is held to the original's in onnxruntime."""

import numpy as np
import pytest
from onnx_files import check, floats, parse, saved

import opcast
from tools.node_tests import judge as node_tests
from tools.node_tests.cases import load_cases
from tools.onnx_graphs.judge import judge

YES, NO = np.array(True), np.array(False)


@pytest.fixture(scope="module")
def cases(request):
    found = load_cases(request.config.rootpath / "build/node_tests")
    return [case for case in found if "_expanded" not in case.name]


@pytest.mark.parametrize(
    ("opset", "share", "first"), [(None, 0.98, 0), (13, 0.95, 2), (11, 0.9, 4)]
)
def test_a_sixth_of_onnxs_node_tests(cases, opset, share, first):
    verdicts = {
        case.name: node_tests.judge(case, opset or case.opset, node_tests.by_opcast)
        for case in cases[first::6]
    }
    assert {name: cause for name, (verdict, cause) in verdicts.items() if verdict == "bad"} == {}
    assert len(verdicts) > 150
    assert sum(verdict == "right" for verdict, _ in verdicts.values()) >= share * len(verdicts)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed):
    assert judge(seed) == ("right", "")


@pytest.mark.parametrize("opset", [9, 21])
@pytest.mark.parametrize(
    ("written_at", "node"),
    [
        (7, "Softmax<axis=1>(x)"),
        (7, 'Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 1.5]>(x)'),
        (7, "Slice<starts=[1], ends=[-1], axes=[3]>(x)"),
        (9, "Pad<pads=[0,0,-1,2,0,0,1,-1], value=2.0>(x)"),
        (10, "Clip<max=0.5>(x)"),
        (10, "Resize(x, scales)"),
        (10, 'Resize<mode="cubic">(x, scales)'),
        (11, 'ConvTranspose<auto_pad="SAME_UPPER", strides=[3,3]>(x, w)'),
        (11, 'ConvTranspose<auto_pad="SAME_LOWER", strides=[2,2], output_padding=[1,0]>(x, w)'),
        (12, "Hardmax<axis=2>(x)"),
        (12, "ReduceSum<axes=[-1]>(x)"),
        (13, "MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)"),
        (22, 'AveragePool<auto_pad="SAME_UPPER", kernel_shape=[1,2], strides=[4,3]>(x)'),
        (22, 'AveragePool<auto_pad="SAME_LOWER", kernel_shape=[1,2], strides=[4,3]>(x)'),
    ],
)
def test_a_node_keeps_the_meaning_of_its_opset(written_at, node, opset, tmp_path):
    model = parse(
        f"g (float[n,2,h,v] x) => (float[?,?,?,?] y) {{ y = {node} }}",
        written_at,
        scales=np.float32([1, 1, 0.6, 1.7]),
        w=floats(2, 3, 3, 2),
    )
    check(model, tmp_path, {"x": floats(1, 2, 8, 6)}, {"x": floats(3, 2, 7, 11)}, opset=opset)


@pytest.mark.parametrize("opset", [11, 21])
def test_subgraphs_see_the_names_around_them(opset, tmp_path):
    model = parse(
        """g (float[n] x, int64 trips, bool flag) => (float[n] y, float[?,n] history) {
            outer = Tanh(x)
            y, history = Loop(trips, , x) <body = body (int64 i, bool go, float[n] sum)
                    => (bool again, float[n] next, float[n] seen) <float limit = {9}> {
                step = If(flag) <
                    then_branch = a () => (float[n] t) { t = Mul(outer, w) },
                    else_branch = b () => (float[n] t) { t = Abs(sum) }>
                next = Add(sum, step)
                seen = Neg(next)
                most = ReduceMax<keepdims=0>(next)
                again = Less(most, limit)
            }>
        }""",
        w=floats(1),
    )
    runs = [{"x": floats(n), "trips": np.array(n), "flag": f} for n in (1, 9) for f in (YES, NO)]
    check(model, tmp_path, *runs, opset=opset)


def test_strided_slices_do_not_share_a_first_step(tmp_path):
    model = parse(
        """g (float[h,v] x) => (float[?,?] y) {
            rows = Slice(x, zero, end, zero, two)
            even = Slice(rows, zero, end, one, two)
            odd = Slice(rows, one, end, one, two)
            y = Concat<axis=1>(even, odd)
        }""",
        zero=[0],
        one=[1],
        two=[2],
        end=[2**63 - 1],
    )
    assert len(check(model, tmp_path, {"x": floats(5, 7)}, opset=13).graph.node) == 3


def test_scan_along_other_axes_and_backwards(tmp_path):
    model = parse(
        """g (float[2] first, float[2,t] x) => (float[2] last, float[2,t] y) {
            last, y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
                           scan_output_axes=[1], scan_output_directions=[1],
                body = body (float[2] state, float[2] item) => (float[2] next, float[2] out) {
                    next = Sub(item, state)
                    out = Mul(next, first)
                }>(first, x)
        }"""
    )
    check(model, tmp_path, *({"first": floats(2), "x": floats(2, t)} for t in (1, 6)), opset=11)


def test_branches_of_different_ranks(tmp_path):
    model = parse(
        """g (float[2,n] x) => (float y) <int64[1] one = {1}> {
            n = Shape<start=1>(x)
            is_one = Equal(n, one)
            z = If(is_one) <then_branch = a () => (float[2] t) { t = Squeeze(x, one) },
                            else_branch = b () => (float[2,n] e) { e = Neg(x) }>
            y = ReduceSum<keepdims=0>(z)
        }"""
    )
    check(model, tmp_path, {"x": floats(2, 1)}, {"x": floats(2, 5)}, opset=11)


EITHER_RANK = """
    z = If(flag) <then_branch = a () => (float t) { t = Constant<value_float=3.0>() },
                  else_branch = b () => (float[1] e) { e = Neg(x) }>"""


def test_ranks_that_agree_again_only_outside_a_function(tmp_path):
    model = parse(
        f"""g (float[1] x, bool flag) => (float[1] y) {{ z = local.Either(x, flag) y = Add(x, z) }}
        <domain: "local", opset_import: ["": 18]> Either (x, flag) => (z) {{ {EITHER_RANK} }}"""
    )
    runs = [{"x": floats(1), "flag": flag} for flag in (YES, NO)]
    check(model, tmp_path, *runs, opset=11, strict=True)


def test_an_output_whose_rank_depends_on_the_data_is_refused(tmp_path):
    model = parse(f"g (float[1] x, bool flag) => (float[] z) {{ {EITHER_RANK} }}")
    with pytest.raises(opcast.UnsupportedError, match="different ranks"):
        opcast.convert(saved(model, tmp_path))


def test_local_functions_with_attributes_and_defaults(tmp_path):
    model = parse(
        """g (float[n] x) => (float[n] y) {
            a = local.Twice<slope=0.5>(x)
            y = local.Leak(a)
        }
        <domain: "local", opset_import: ["": 18]>
        Leak <rate: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @rate>(x) }
        <domain: "local", opset_import: ["local": 1]>
        Twice <slope> (x) => (y) {
            a = local.Leak<rate: float = @slope>(x)
            y = local.Leak<rate: float = @slope>(a)
        }"""
    )
    assert not check(model, tmp_path, {"x": floats(20)}, opset=9).functions


def test_a_sequence_that_grows_in_a_loop(tmp_path):
    model = parse(
        """g (float[n,2] x, int64 trips) => (float[?,2] y, seq(float[n,2]) items) {
            none = SequenceEmpty()
            items = Loop(trips, , none) <body = body (int64 i, bool go, seq(float[n,2]) before)
                    => (bool again, seq(float[n,2]) after) {
                again = Identity(go)
                scale = Cast<to=1>(i)
                item = Mul(x, scale)
                after = SequenceInsert(before, item)
            }>
            y = ConcatFromSequence<axis=0>(items)
        }"""
    )
    check(model, tmp_path, *({"x": floats(n, 2), "trips": np.array(n)} for n in (1, 4)), opset=13)


def test_mapping_over_a_sequence_input(tmp_path):
    model = parse(
        """g (seq(float[n]) items, float[1] x) => (seq(float[n]) y) {
            y = SequenceMap<body = body (float[n] a, float[1] b) => (float[n] c) { c = Add(a, b) }>
                (items, x)
        }"""
    )
    check(model, tmp_path, {"items": [floats(2), floats(5)], "x": floats(1)}, opset=13)


def test_a_sequence_of_fixed_length_needs_no_sequences(tmp_path):
    model = parse(
        """g (float[n,3] x) => (float[n] y) <int64 last = {-1}> {
            items = SplitToSequence<axis=1, keepdims=0>(x)
            y = SequenceAt(items, last)
        }"""
    )
    check(model, tmp_path, {"x": floats(4, 3)}, opset=9)


def test_an_optional_input(tmp_path):
    model = parse(
        """g (float[2] x, optional(float[2]) bias) => (float[2] y) {
            has = OptionalHasElement(bias)
            y = If(has) <
                then_branch = a () => (float[2] t) { b = OptionalGetElement(bias) t = Add(x, b) },
                else_branch = b () => (float[2] e) { e = Neg(x) }>
        }"""
    )
    check(model, tmp_path, *({"x": floats(2), "bias": b} for b in (floats(2), None)), opset=16)


@pytest.mark.parametrize("opset", [9, 11, 13, 21])
@pytest.mark.parametrize(
    ("form", "shape"),
    [
        ("", ()),
        ("<axis=-2>", (6,)),
        ("<axis=1, block_size=3>", (2, 2, 5)),
        ("<block_size=4>", (2, 2, 5)),
    ],
)
def test_quantisers_by_tensor_by_axis_and_by_block(form, shape, opset, tmp_path):
    model = parse(
        f"""g (float[2,6,5] x, int8[2,6,5] q) => (int8[2,6,5] y, float[2,6,5] z) {{
            y = QuantizeLinear{form}(x, scale, zero)
            z = DequantizeLinear{form}(q, scale, zero)
        }}""",
        21,
        scale=np.abs(floats(*shape)) / 50,
        zero=(floats(*shape) * 20).astype(np.int8),
    )
    feeds = {"x": floats(2, 6, 5), "q": (floats(2, 6, 5) * 30).astype(np.int8)}
    check(model, tmp_path, feeds, opset=opset)


@pytest.mark.parametrize("opset", [13, 21])
def test_quantised_weights_keep_their_bits(opset, tmp_path):
    model = parse(
        """g (float[n,64] x) => (float[n,64] y) <float step = {0.03}, uint8 zero = {128}> {
            q = QuantizeLinear(x, step, zero)
            a = DequantizeLinear(q, step, zero)
            b = DequantizeLinear<axis=1>(w, scales)
            y = MatMul(a, b)
        }""",
        w=(floats(64, 64) * 30).astype(np.int8),
        scales=np.abs(floats(64)) / 100,
    )
    assert check(model, tmp_path, {"x": floats(3, 64)}, opset=opset).ByteSize() < 2 * 64 * 64
