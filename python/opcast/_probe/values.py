"""The operand values of each trial. A trial other than "plain" names the defect that it finds."""

import zlib

import ml_dtypes
import numpy as np

from .samples import Array, Data, Fixed, Sample, successor

BOUNDS = {"any": (-3, 3), "positive": (0.5, 3), "unit": (-0.9, 0.9), "above_one": (1.1, 3)}
_MAGNITUDES = {"beyond24": 2**24, "beyond32": 2**31, "beyond53": 2**53}
_INDEXED = ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND")
_ARITHMETIC = ("Add", "Sub", "Mul", "Pow", "MatMul", "Einsum", "CumSum", "ReduceSum", "ReduceProd")


def numpy_dtype(name: str) -> np.dtype[np.generic]:
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def trials(sample: Sample, dtype: str) -> list[str]:
    names = ["plain"]
    if "int" in dtype and sample.growth != "none":
        names += [name for name, size in _MAGNITUDES.items() if size * 32 < np.iinfo(dtype).max]
        if sample.op in _ARITHMETIC:
            names.append("overflow")
    if "int" in dtype and sample.op == "Cast":
        names.append("overflow")
    if "float" in dtype and sample.non_finite:
        names.append("nonfinite")
    if sample.op in _INDEXED:
        names.append("negative")
    if "float" in dtype and sample.op.startswith("Reduce"):
        names.append("empty")
    return names


def _ordinary(data: Data, dtype: str, random: np.random.Generator) -> Array:
    if dtype == "bool":
        return np.asarray(random.random(data.shape) < 0.5)
    if "int" in dtype:
        if data.domain != "any":
            return random.integers(1, 3, data.shape, endpoint=True)
        return random.integers(0 if dtype[0] == "u" else -3, 4, data.shape, endpoint=True)
    return random.uniform(*BOUNDS[data.domain], data.shape)


def _large(sample: Sample, position: int, small: Array, size: int, signed: bool) -> Array:
    """Values around `size`, with results that stay within a few times it."""
    exact = small.astype(object)
    place = np.arange(small.size).reshape(small.shape)
    if sample.growth == "power":
        exponent = next(e for e in range(64) if 3**e > size)
        return np.full(small.shape, exponent if position else 3, object)
    if sample.growth == "factor":
        first = place % small.shape[-1] == 0
        return np.where(first, exact + size + 4, 1) if position == 0 else exact
    # Neighbours differ in the low bits only, in the bit at `size`, or in sign.
    choices = np.array([1, 0, 1, 0, 0, 1, -1 if signed else 0], object)
    return np.asarray(exact + size * choices[(place // (position + 1)) % 7] + 3)


def _non_finite(small: Array, position: int) -> Array:
    rows = small.reshape(4, -1).copy()
    rows[0, 1 + position] = np.nan
    rows[1] = -np.inf
    rows[2, 2] = np.inf
    return rows.reshape(small.shape)


def operand_values(sample: Sample, dtype: str, trial: str) -> list[Array | None]:
    random = np.random.default_rng(zlib.crc32(successor(sample.op).encode()))
    arrays: list[Array | None] = []
    for position, operand in enumerate(sample.operands):
        if operand is None:
            arrays.append(None)
        elif isinstance(operand, Fixed):
            values = np.array(operand.values).astype(numpy_dtype(operand.dtype or dtype))
            arrays.append(np.asarray(values - 4) if trial == "negative" else values)
        else:
            values = _ordinary(operand, dtype, random)
            if trial == "nonfinite":
                values = _non_finite(values, position)
            elif trial == "empty":
                values = values[:, :0]
            elif trial not in ("plain", "negative"):
                size = _MAGNITUDES.get(trial, int(np.iinfo(dtype).max) - 16)
                if trial == "overflow" and sample.op == "ReduceProd":
                    values = values.astype(object) + size
                else:
                    values = _large(sample, position, values, size, dtype[0] != "u")
            arrays.append(values.astype(numpy_dtype(dtype)))
    return arrays
