"""The node tests that hold only plain tensors, and that onnxruntime passes as they are."""

from __future__ import annotations

import pickle
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime


@dataclass(frozen=True)
class Case:
    name: str
    model: bytes
    opset: int
    data_sets: Sequence[tuple[Sequence[Any], Sequence[Any]]]
    rtol: float
    atol: float


def _same(got: Any, wanted: Any, case: Case) -> bool:
    if got.shape != wanted.shape or got.dtype != wanted.dtype:
        return False
    if wanted.dtype.kind != "f":
        return bool(np.array_equal(got, wanted))
    return bool(np.allclose(got, wanted, case.rtol, case.atol, equal_nan=True))


def fault_of(model: bytes, case: Case) -> str:
    """Empty if the model gives the results of the case, within the case's own tolerance."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        names = [port.name for port in session.get_inputs()]
        for inputs, outputs in case.data_sets:
            results = session.run(None, dict(zip(names, inputs, strict=True)))
            for index, (got, wanted) in enumerate(zip(results, outputs, strict=True)):
                if not _same(got, wanted, case):
                    return f"output {index} is {got!r}, not {wanted!r}"
    except Exception as error:
        return str(error)
    return ""


def _as_case(test: Any) -> Case | None:
    def plain(values: Sequence[Any]) -> list[Any]:
        return [np.asarray(v) for v in values if isinstance(v, np.ndarray | np.generic)]

    data_sets = [(plain(inputs), plain(outputs)) for inputs, outputs in test.data_sets]
    arrays = [array for data_set in data_sets for side in data_set for array in side]
    count = sum(len(side) for data_set in test.data_sets for side in data_set)
    opsets = [entry.version for entry in test.model.opset_import if not entry.domain]
    if len(arrays) != count or any(array.dtype.kind not in "biuf" for array in arrays):
        return None
    if not opsets:
        return None
    model = test.model.SerializeToString()
    return Case(test.name, model, opsets[0], data_sets, test.rtol, test.atol)


def load_cases(cache: Path) -> list[Case]:
    """Building them takes a while, so they are kept in the folder `cache`."""
    path = cache / f"onnx-{onnx.__version__}-onnxruntime-{onnxruntime.__version__}.pickle"
    if not path.exists():
        from onnx.backend.test.loader import load_model_tests

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = filter(None, map(_as_case, load_model_tests(kind="node")))
        cache.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps([case for case in found if not fault_of(case.model, case)]))
    cases: list[Case] = pickle.loads(path.read_bytes())
    return cases
