"""Compares an ONNX model with its reference over several runs. Needs no PyTorch of its own."""

from __future__ import annotations

import contextlib
import json
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._errors import RunError, first_line
from .._run import sessions
from .._run.compare import Difference, compare
from . import rounding
from .costly_modules import Baseline, ModuleCost, costly_modules
from .divergence import Divergence, Intermediate, _all_tensors, find_divergence
from .edited_models import session_in_true_halves

Feeds = dict[str, Any]
# The flat outputs, and the final values of the inputs by position and of the states by name.
Results = tuple[Sequence[Any], Mapping[Any, Any]]


@dataclass
class Case:
    """`expected` is by output name, and may leave outputs out."""

    label: str
    feeds: Feeds
    expected: dict[str, Any]
    output_count: int | None = None  # of the reference, where that is known
    repeat: Callable[[], dict[str, Any]] | None = None  # computes `expected` again, in PyTorch


@dataclass
class Run:
    label: str
    outputs: dict[str, Difference] = field(default_factory=dict)
    error: str = ""
    # Relative, in the L2 norm, for each output of a file that was given a lower precision.
    l2_errors: dict[str, float] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not self.error and not any(each.problem for each in self.outputs.values())


@dataclass
class Report:
    runs: list[Run] = field(default_factory=list)
    divergence: Divergence | None = None
    remarks: list[str] = field(default_factory=list)
    costly_modules: list[ModuleCost] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return all(run.passed for run in self.runs)

    def __str__(self) -> str:
        lines = []
        for run in self.runs:
            lines.append(run.label)
            lines += [f"  {run.error}"] if run.error else []
            width = max(map(len, run.outputs), default=0)
            lines += [
                f"  {name:{width}}  max abs error {each.max_absolute_error:.2e}  "
                + (
                    f"relative L2 error {100 * run.l2_errors[name]:.3g}%"
                    if run.l2_errors
                    else f"max rel error {each.max_relative_error:.2e}"
                )
                + f"  {each.problem or 'ok'}"
                for name, each in run.outputs.items()
            ]
        if self.costly_modules:
            lines.append("modules that add most to the error, with what each would cause alone:")
            lines += [
                f"  {f'{100 * each.error:.3g}%':>8}  --keep-precision {shlex.quote(each.module)}"
                for each in self.costly_modules
            ]
        lines += [*self.remarks, *([str(self.divergence)] if self.divergence else [])]
        failed, count = sum(not run.passed for run in self.runs), len(self.runs)
        lines.append(f"{failed} of {count} runs differ" if failed else f"all {count} runs agree")
        return "\n".join(lines)


class Subject:
    """The ONNX model under test."""

    def __init__(self, model: str | bytes, session: Any = None) -> None:
        self.model = model
        self.session = session or sessions.open_session(model)
        self.metadata: dict[str, str] = self.session.get_modelmeta().custom_metadata_map
        self.mutated_inputs: list[str] = self.recorded("opcast.mutated_inputs", [])
        self.states: list[str] = self.recorded("opcast.states", [])
        self.precision: dict[str, Any] = self.recorded("opcast.precision", {})
        if session is None and self.precision.get("precision") == "float16":
            self.session = session_in_true_halves(model)
        self.all_inputs = [port.name for port in self.session.get_inputs()]
        self.inputs = [name for name in self.all_inputs if name not in self.states]
        self.outputs = [port.name for port in self.session.get_outputs()]

    def recorded(self, key: str, default: Any) -> Any:
        try:
            value = json.loads(self.metadata.get(key, ""))
        except ValueError:
            return default
        return value if isinstance(value, type(default)) else default

    def case(self, label: str, feeds: Feeds, reference: Callable[[], Results]) -> Case:
        """Calls `reference`, which runs PyTorch on the feeds."""
        keys = [self.inputs.index(n) if n in self.inputs else n for n in self.mutated_inputs]

        def values() -> list[Any]:
            outputs, finals = reference()
            return [*outputs, *(finals.get(key) for key in (*keys, *self.states))]

        def by_name(results: Sequence[Any]) -> dict[str, Any]:
            return {n: v for n, v in zip(self.outputs, results, strict=False) if v is not None}

        first = values()
        return Case(label, feeds, by_name(first), len(first), lambda: by_name(values()))


def _valid_after_all(
    subject: Subject, case: Case, actual: Mapping[str, Any]
) -> dict[str, Difference]:
    """The outputs that agree with some result that PyTorch allows, if not with the one it gave."""
    if (repeat := case.repeat) is None:
        return {}
    from .open_results import closest_valid_results  # imports PyTorch

    def inner_tensors() -> list[Any]:
        try:
            return list(_all_tensors(subject.model, case.feeds)[1].values())
        except Exception:  # the outputs may still show the file's choices
            return []

    valid, arrays = {}, [actual[name] for name in case.expected]
    # If the model cannot be run again in this way, the first comparison stands.
    with contextlib.suppress(Exception):
        for results in closest_valid_results(lambda: [*repeat().values()], arrays, inner_tensors):
            for name, result in zip(case.expected, results, strict=True):
                difference = compare(actual[name], result.value, result.dtype)
                if not difference.problem:
                    valid[name] = difference
    return valid


def _run_case(subject: Subject, case: Case) -> Run:
    run = Run(case.label)
    if case.output_count not in (None, len(subject.outputs)):
        run.error = f"the file has {len(subject.outputs)} outputs, the model {case.output_count}"
        return run
    try:
        actual = dict(zip(subject.outputs, sessions.run(subject.session, case.feeds), strict=True))
    except RunError as error:
        run.error = str(error)
        return run
    if subject.precision:
        limit = rounding.most_error(subject.precision)
        for name, value in case.expected.items():
            run.outputs[name], run.l2_errors[name] = rounding.judge(actual[name], value, limit)
        return run
    dtype = getattr(subject.session, "dtype", "")  # that another toolchain computes in
    run.outputs = {
        name: compare(actual[name], value, dtype) for name, value in case.expected.items()
    }
    if not run.passed:
        run.outputs |= _valid_after_all(subject, case, actual)
    return run


def verify(
    subject: Subject,
    cases: Iterable[Case],
    intermediates: Callable[[Feeds], list[Intermediate]],
    baseline: Baseline,
) -> Report:
    report, searched = Report(), False
    worst: tuple[float, Case | None] = (0.0, None)
    for case in cases:
        run = _run_case(subject, case)
        report.runs.append(run)
        wrong = [name for name, difference in run.outputs.items() if difference.problem]
        if (l2_error := max(run.l2_errors.values(), default=0)) > worst[0]:
            worst = (l2_error, case)
        if wrong and not searched and not subject.precision:
            searched = True
            try:
                values = intermediates(case.feeds)
                report.divergence = find_divergence(subject.model, case.feeds, wrong, values)
            except Exception as error:  # the difference itself must still be reported
                report.remarks.append(f"the node cannot be located: {first_line(error)}")
    if worst[1] is not None:
        try:
            report.costly_modules = costly_modules(subject.model, baseline, worst[1].feeds)
        except Exception as error:  # the outputs' error must still be reported
            report.remarks.append(f"the costly modules cannot be found: {first_line(error)}")
    return report


def size_label(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items()) or "generated inputs"


def cases_at_other_sizes(
    sizes: Mapping[str, int],
    ranges: Mapping[str, tuple[int, int | None]],
    attempt: Callable[[dict[str, int]], Case | None],
    remarks: list[str],
) -> Iterator[Case]:
    """For each axis in `ranges`, a larger and a smaller size that the reference accepts."""
    for name, (low, high) in ranges.items():
        now, varied = sizes[name], False
        groups = [[name], [other for other in ranges if sizes[other] == now]]
        for choices in ((now + 3, 2 * now, now + 1), (0, 1, now // 2, now - 1)):
            allowed = [n for n in choices if n != now and low <= n <= (high or n)]
            attempts = (
                attempt(dict.fromkeys(group, size))
                for group in groups[: len(groups[1])]
                for size in dict.fromkeys(allowed)
            )
            if case := next(filter(None, attempts), None):
                varied = True
                yield case
        if not varied:
            remarks.append(f"'{name}' was tested only at {now}: the model took no other size")


def floats_like(example: Any, shape: Sequence[int], random: np.random.Generator) -> Any | None:
    """New values in the example's range. None for what looks like a mask, and must stay one."""
    if example.dtype.kind != "f" or not np.isfinite(example).all():
        return None
    distinct = np.unique(example)
    if distinct.size > 2:
        return random.uniform(distinct[0], distinct[-1], shape).astype(example.dtype)
    if distinct.size == 2:
        return None
    return random.uniform(0.1, 1.0, shape).astype(example.dtype)
