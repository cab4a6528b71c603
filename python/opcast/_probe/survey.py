"""The order of a probe: opsets, then limits on all tensors, then kernels, variants and chains."""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from typing import TypeVar

import ml_dtypes
import numpy as np
from onnx import defs, helper

from .._errors import RunError
from .chains import Chains
from .findings import Findings
from .graphs import Graph
from .judge import Judge
from .models import build_model, declare_outputs, expected_outputs
from .samples import SAMPLES, Array
from .values import trials
from .variants import variants
from .versions import LOWEST_OPSET, NIBBLES, Kernel, kernels_of

Item = TypeVar("Item")

# A toolchain that chooses its own precision passes on bfloat16 without ever rounding to it.
UNCOMMON_DTYPES = ("uint16", "uint32", "uint64", "bfloat16")

_USUAL_OPSET = 21
_HIGHEST_RANK = 8
_RANDOM_CHAINS = 300
_TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1, "float32": 1e-4, "float64": 1e-9}
# The reference computes these in float32 at best, as the specification has it.
_SINGLE_PRECISION = (
    "Erf Gelu Selu Elu Celu LeakyRelu HardSigmoid HardSwish LayerNormalization GroupNormalization "
    "RMSNormalization BatchNormalization InstanceNormalization Attention"
)


@cache
def _expected(op: str, dtype: str, trial: str) -> list[Array] | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return expected_outputs(SAMPLES[op], dtype, trial)
    except Exception:  # What the reference cannot compute is not listed.
        return None


def _progress(what: str, items: Sequence[Item]) -> Iterator[Item]:
    """A line that rewrites itself on a terminal, and an occasional new one elsewhere."""
    ending, interval = ("\r", 0.2) if sys.stderr.isatty() else ("\n", 15.0)
    shown = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - shown > interval:
            shown = time.monotonic()
            print(f"{what}: {done} of {len(items)}", end=ending, file=sys.stderr, flush=True)
        yield item
    print(f"{what}: {len(items)} of {len(items)}", file=sys.stderr, flush=True)


class Survey:
    def __init__(self, judge: Judge, ops: Collection[str] = ()) -> None:
        self._judge, self._ops = judge, sorted(ops or SAMPLES)
        self.findings = Findings()

    def run(self, opset: int | None = None) -> Findings:
        self.find_opsets(opset)
        self.find_limits()
        self.find_kernels(self.candidates(lambda kernel: kernel.dtype not in UNCOMMON_DTYPES))
        self.find_variants()
        self.find_chains()
        return self.findings

    def find_opsets(self, only: int | None = None) -> None:
        tried = [only] if only else range(LOWEST_OPSET, defs.onnx_opset_version() + 1)
        self._judge.computes_in_float16 = True  # until that is known
        loading = [n for n in tried if self._passes(Kernel("Add", n, n, "float32"), "plain")]
        if not loading:
            raise RunError(f"not even Add works at any opset tried: {self._judge.last_failure}")
        found = self.findings
        found.lowest_opset, found.highest_opset = min(loading), max(loading)
        found.default_opset = max(found.lowest_opset, min(_USUAL_OPSET, found.highest_opset))
        self._judge.computes_in_float16 = False

    def find_limits(self) -> None:
        def fails(array: Array, tolerance: float = 2e-2, *, dynamic: bool = False) -> bool:
            graph = Graph(min(self.findings.default_opset, _USUAL_OPSET), dynamic=dynamic)
            doubled = graph.add("Add", [graph.input(array), graph.input(array.copy())])
            if array.ndim > 2:
                doubled = graph.add("Transpose", doubled, perm=[*range(array.ndim)][::-1])
            return graph.fails(doubled, self._judge, tolerance)

        limits, ones = self.findings.limits, np.ones((2, 3), np.float32)
        if fails(ones / 3, 1e-5):
            limits["narrows_float32"] = self._judge.computes_in_float16 = True
        if fails(ones, dynamic=True):
            limits["static_shapes"] = True
        small = ones.astype(np.int64)
        if fails(small << 40) and not fails(small):
            limits["narrows_int64"] = True
        for rank in range(4, _HIGHEST_RANK + 1):
            if fails(np.ones((2,) * (rank + 1), np.float32)):
                limits["highest_rank"] = rank
                break
        self.findings.has_run = self._judge.has_run

    def candidates(self, is_wanted: Callable[[Kernel], bool]) -> list[Kernel]:
        opsets = self.findings.lowest_opset, self.findings.highest_opset
        return [
            kernel for op in self._ops for kernel in kernels_of(op, *opsets) if is_wanted(kernel)
        ]

    def find_kernels(self, kernels: Sequence[Kernel]) -> None:
        for kernel in _progress("kernels", kernels):
            plain, *others = trials(SAMPLES[kernel.op], kernel.dtype)
            if self._passes(kernel, plain) or self._works_among_other_nodes(kernel):
                others = others if self._judge.has_run else []
                self.findings.kernels[kernel] = [t for t in others if not self._passes(kernel, t)]

    def find_variants(self) -> None:
        found = self.findings
        is_static = "static_shapes" in found.limits
        chosen = [v for v in variants() if found.has(v.op) and not (is_static and v.is_dynamic)]
        moot = [f"rank={n + 1}" for n in range(found.limits.get("highest_rank", 9), 9)]
        moot += ["masked=1"] * self._judge.computes_in_float16  # Its masks are made finite.
        chosen = [v for v in chosen if not v.condition.endswith(tuple(moot))]
        for variant in _progress("attributes and shapes", chosen):
            if variant.fails(found.opset_for(variant.op), self._judge):
                found.avoid(variant.op, variant.condition)

    def find_chains(self) -> None:
        found = self.findings
        if not self._judge.has_run:
            return  # A wrong merge shows only in the values.
        opset = found.default_opset
        chains = Chains(
            self._judge, opset, lambda op: found.has(op) and found.opset_for(op) == opset
        )
        candidates = chains.candidates(_RANDOM_CHAINS, dynamic="static_shapes" not in found.limits)
        for chain in _progress("chains", candidates):
            for op, condition in chains.faults(chain):
                found.avoid(op, condition)

    def _works_among_other_nodes(self, kernel: Kernel) -> bool:
        if kernel.op in ("QuantizeLinear", "DequantizeLinear") and "int8" in kernel.dtype:
            return self._takes_quantized_layer(kernel)
        if kernel.op != "Loop" or not self._passes(kernel, "plain", is_last=False):
            return False
        self.findings.limits["avoid_outputs"] = ["input0.op=Loop"]
        return True

    def _takes_quantized_layer(self, kernel: Kernel) -> bool:
        """An NPU may take Q and DQ only around a layer, which it then computes in integers."""
        graph = Graph(kernel.first)
        middle = 128 if kernel.dtype == "uint8" else 0
        steps = [graph.constant(0.05, np.float32), graph.constant(middle, kernel.dtype)]

        def rounded(x: str) -> str:
            integers = graph.add("QuantizeLinear", [x, *steps])
            return graph.add("DequantizeLinear", [*integers, *steps])[0]

        operands = [rounded(graph.input(graph.values((2, 8)))) for _ in range(2)]
        return not graph.fails([rounded(graph.add("Add", operands)[0])], self._judge, 0.06)

    def _takes_4bit_weights(self, kernel: Kernel) -> bool:
        graph = Graph(kernel.first)
        x = graph.input(graph.values((2, 64), -0.5, 0.5))
        steps = graph.constant(
            np.arange(64 * 8).reshape(64, 8) % 7, getattr(ml_dtypes, kernel.dtype)
        )
        scales = graph.constant(graph.values((2, 8), 0.05, 0.1))
        weight = graph.add("DequantizeLinear", [steps, scales], axis=0, block_size=32)
        outputs = graph.add("MatMul", [x, *weight])
        return graph.results(outputs) is not None and not graph.fails(outputs, self._judge, 5e-2)

    def _passes(self, kernel: Kernel, trial: str, *, is_last: bool = True) -> bool:
        if kernel.dtype in NIBBLES:
            return self._takes_4bit_weights(kernel)
        sample, wanted = SAMPLES[kernel.op], _expected(kernel.op, kernel.dtype, trial)
        if wanted is None:
            return False
        model, feeds = build_model(sample, kernel.dtype, trial, kernel.first)
        if not is_last:
            model.graph.node.append(helper.make_node("Identity", ["y0"], ["copy"]))
            model.graph.output[0].name = "copy"
        declare_outputs(model, wanted)
        wanted = [y.astype(np.float32) if y.dtype.name == "bfloat16" else y for y in wanted]
        tolerance = _TOLERANCES.get(kernel.dtype, 1e-4)
        if kernel.op in _SINGLE_PRECISION.split() or wanted[0].dtype != np.float64:
            tolerance = max(tolerance, 1e-6)
        return self._judge.passes(model, feeds, wanted, None if sample.random else tolerance)
