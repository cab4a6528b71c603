"""Elementwise rules on the values that break naive formulas: zeros, poles, extremes and NaN."""

import math

import mpmath
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import eager, export, op_types, run, session
from torch import special

EDGES = [0.0, 1e-9, 1e-3, 0.3, 0.5, 1.0, 1.5, 2.0, 2.5, 4.75, 7.9, 8.0, 10.2, 33.3]
FINITE = EDGES + [-x for x in EDGES[1:]]
NON_FINITE = [math.inf, -math.inf, math.nan]
# (rtol, atol): far tighter than a model needs, since these are single functions.
PRECISION = {torch.float32: (3e-5, 2e-6), torch.float64: (1e-11, 1e-13)}


def mismatches(functions, inputs, opset=None, rtol=0.0, atol=0.0, **options):
    """Exports all `functions` as one model, and says where each one differs from PyTorch."""

    def model(*tensors):
        return [function(*tensors) for function in functions.values()]

    loaded = session(export(model, inputs, opset=opset, **options).model_proto)
    found = {}
    for name, got, wanted in zip(functions, run(loaded, inputs), eager(model, inputs), strict=True):
        got, wanted = torch.from_numpy(got), torch.from_numpy(wanted)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
        wrong = got != wanted
        if got.is_floating_point():
            wrong = ~torch.isclose(got, wanted, rtol, atol, equal_nan=True)
        if wrong.any():
            columns = [x.expand(wrong.shape)[wrong][:4].tolist() for x in (*inputs, got, wanted)]
            found[name] = list(zip(*columns, strict=True))
    return found


def named(namespace, names):
    return {name: getattr(namespace, name) for name in names.split()}


def all_pairs(values, dtype):
    x = torch.tensor(values, dtype=dtype)
    return x[:, None].clone(), x


@pytest.mark.parametrize("dtype", PRECISION)
def test_elementary_functions(dtype):
    functions = named(
        torch,
        "sign trunc frac round log1p expm1 log2 log10 exp2 rsqrt logit signbit isfinite angle"
        " nan_to_num",
    )
    functions |= named(F, "softplus logsigmoid hardshrink softshrink elu selu hardtanh")
    functions |= {
        "clamp_min": lambda x: x.clamp(min=0.5),
        "crossed clamp": lambda x: x.clamp(2, 1),
        "mantissa": lambda x: x.frexp().mantissa,
        "threshold": lambda x: F.threshold(x, 0.5, -2),
        "decimals": lambda x: x.round(decimals=1),
    }
    x = torch.tensor(FINITE + NON_FINITE, dtype=dtype)
    assert mismatches(functions, (x,), None, *PRECISION[dtype]) == {}


def test_logarithms_are_exact_at_powers_of_the_base():
    functions = {"log2": lambda x: x.log2().floor(), "log10": lambda x: x.log10().floor()}
    x = torch.tensor([2.0**n for n in range(-20, 40)] + [10.0**n for n in range(10)])
    assert mismatches(functions, (x,)) == {}


@pytest.mark.parametrize("dtype", PRECISION)
def test_functions_of_two_floats(dtype):
    functions = named(torch, "atan2 hypot copysign logaddexp xlogy fmax fmin maximum isclose")
    functions |= named(special, "xlog1py")
    values = [0.0, -0.0, 1.0, -1.0, 0.25, -3.5, 1e30, *NON_FINITE]
    assert mismatches(functions, all_pairs(values, dtype), None, *PRECISION[dtype]) == {}


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_nextafter_is_exact(dtype):
    values = [0.0, 1.0, -1.0, 0.3, -1024.0, torch.finfo(dtype).tiny, *NON_FINITE]
    assert mismatches(named(torch, "nextafter"), all_pairs(values, dtype)) == {}


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64])
def test_integer_arithmetic_is_exact(dtype, opset):
    limits = torch.iinfo(dtype)
    values = [1, 2, 3, 7, 12, limits.max, *([-1, -2, -7, limits.min + 1] if limits.min else [])]
    functions = named(torch, "add sub mul floor_divide remainder fmod gcd lcm maximum bitwise_xor")
    functions |= {
        "power": lambda a, b: a ** (b % 41 - 3 * dtype.is_signed),
        "cube": lambda a, b: a**3 + b,
        "scaled": lambda a, b: torch.rsub(a, b, alpha=3),
        "clamp": lambda a, b: a.clamp(min=b).clamp(0, 100),
    }
    assert mismatches(functions, all_pairs(values, dtype), opset) == {}


def test_python_scalars_beyond_the_range_of_half():
    functions = {"small": lambda x: x * 1e-8, "large": lambda x: x / 1e6}
    assert mismatches(functions, (torch.tensor([6e4, -300.0]).half(),), rtol=1e-3) == {}


@pytest.mark.parametrize("dtype", PRECISION)
def test_special_functions(dtype):
    functions = named(
        special,
        "erfc erfinv ndtr log_ndtr ndtri entr gammaln i0 i0e i1 i1e modified_bessel_k0"
        " modified_bessel_k1 scaled_modified_bessel_k0 scaled_modified_bessel_k1"
        " spherical_bessel_j0 digamma",
    )
    functions |= {
        "erfcx": lambda x: special.erfcx(x.clamp(min=-5)),
        "tail of ndtri": lambda x: special.ndtri(torch.exp(-2 * x.abs())),
        "polygamma": lambda x: special.polygamma(3, x),
        "zeta": lambda x: special.zeta(x, x.abs() / 3 + 0.1),
    }
    x = torch.tensor(FINITE, dtype=dtype)
    assert mismatches(functions, (x,), None, *PRECISION[dtype]) == {}


def test_special_functions_where_pytorch_is_the_less_precise():
    def regularised(a, low, high):
        return mpmath.gammainc(a, low, high, regularized=True)

    pairs = [
        (special.bessel_j0, lambda x: mpmath.besselj(0, x)),
        (special.bessel_j1, lambda x: mpmath.besselj(1, x)),
        (special.bessel_y0, lambda x: mpmath.bessely(0, x)),
        (special.bessel_y1, lambda x: mpmath.bessely(1, x)),
        (lambda x: special.airy_ai(x - 15), lambda x: mpmath.airyai(x - 15)),
        (lambda x: special.polygamma(1, x - 3), lambda x: mpmath.psi(1, x - 3)),
        (lambda x: special.gammainc(x / 2 + 6, x), lambda x: regularised(x / 2 + 6, 0, x)),
        (lambda x: special.gammaincc(x, 31 - x), lambda x: regularised(x, 31 - x, mpmath.inf)),
    ]
    x = torch.arange(0.125, 30, 0.75, dtype=torch.float64)
    program = export(lambda x: [function(x) for function, _ in pairs], (x,))
    for got, (_, exact) in zip(run(session(program.model_proto), (x,)), pairs, strict=True):
        np.testing.assert_allclose(got, [float(exact(point)) for point in x.tolist()], rtol=1e-10)


def test_polynomials_have_a_degree_for_each_element():
    functions = named(
        special,
        "chebyshev_polynomial_t chebyshev_polynomial_w shifted_chebyshev_polynomial_v"
        " hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p",
    )
    x = torch.tensor([[-2.5], [-1.0], [0.0], [0.3], [1.0]], dtype=torch.float64)
    degrees = torch.tensor([-2, -0.5, 0, 1, 2.7, 5, 12], dtype=torch.float64)
    assert mismatches(functions, (x, degrees), None, *PRECISION[torch.float64]) == {}


def test_float32_models_need_no_casts():
    def model(x, weight, bias):
        y = F.gelu(F.linear(x, weight, bias)) * 0.5 + 1
        return (y.pow(2).mean(-1, keepdim=True) - y).softmax(-1).clamp(0, 0.5)

    program = export(model, (torch.ones(2, 3), torch.ones(4, 3), torch.ones(4)), opset=20)
    assert " ".join(op_types(program)) == "Gemm Gelu Mul Add Pow ReduceMean Sub Softmax Clip"
