"""`opcast verify`, which the native command hands over to Python."""

from __future__ import annotations

import argparse
import contextlib
import functools
import itertools
import json
import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from .. import _native
from .._errors import Error, FormatError, RunError, UsageError, first_line, printable
from .._options import CompileOptions, PrecisionOptions
from .._run import sessions
from .._run.data_file import read_cases

if TYPE_CHECKING:
    from .._run.runner import Runner
    from .archive_reference import ExportedReference, ScriptReference
    from .onnx_reference import OnnxReference
    from .toolchain import ToolchainSession
    from .verification import Case, Feeds, Report

# Sizes for axes that the model's file says nothing about, until PyTorch accepts one.
_LARGER_GUESSES = (16, 64, 224, 1024, 16000)
_MOST_GUESSED_ELEMENTS = 10**7


class _Command:
    def __init__(self, arguments: argparse.Namespace, runner: Runner | None) -> None:
        from .verification import Subject

        self._arguments = arguments
        self._specs = _native.parse_input_specs(arguments.input)
        for path in filter(None, (arguments.model, arguments.onnx, arguments.data)):
            if not os.path.isfile(path):
                raise FormatError(f"cannot read {path}: there is no such file")
        # The same checks and messages as `convert`, before PyTorch sees the file.
        self._model = _native.open_model(os.fsencode(arguments.model), arguments.model_name)
        self._is_onnx = _native.is_onnx_file(os.fsencode(arguments.model))
        self._toolchain = None
        if runner is not None:
            from .toolchain import ToolchainSession

            dtype = "float16" if arguments.runtime == "qnn" else ""
            self._toolchain = ToolchainSession(arguments.onnx, runner, dtype)
        self._subject = Subject(arguments.onnx, self._toolchain)
        self._remarks: list[str] = []
        self._rejection = ""

    @functools.cached_property
    def _reference(self) -> ExportedReference | ScriptReference | OnnxReference:
        if self._is_onnx:
            from .onnx_reference import OnnxReference

            return OnnxReference(self._arguments.model, self._subject.inputs, self._specs)
        sessions.require_module("torch", "without expected outputs in --data, verify")
        from .archive_reference import load_reference

        given = self._arguments
        inputs = self._subject.inputs
        return load_reference(given.model, given.method, given.model_name, inputs, self._specs)

    def _with_expectation(self, label: str, feeds: Feeds) -> Case | None:
        """None if the model does not take these inputs."""
        subject, reference = self._subject, self._reference
        states = {n: reference.state(n) for n in subject.all_inputs if n in subject.states}
        try:
            case = subject.case(label, feeds | states, lambda: reference.run(feeds, subject.states))
            # ONNX settles the ties that PyTorch leaves open.
            return replace(case, repeat=None) if self._is_onnx else case
        except Error:
            raise
        except Exception as error:
            self._rejection = str(error).strip().rpartition("\n")[2] or first_line(error)
            return None

    def _given_cases(self) -> Iterator[Case]:
        from .verification import Case

        subject = self._subject
        for label, arrays in read_cases(self._arguments.data).items():
            feeds: dict[str, Any] = {}
            expected: dict[str, Any] = {}
            for key, array in arrays.items():
                numbered = re.fullmatch(r"(in|arr_|out)(\d+)", key)
                names = subject.outputs if numbered and numbered[1] == "out" else subject.all_inputs
                if key not in (*subject.all_inputs, *subject.outputs):
                    if not numbered or int(numbered[2]) >= len(names):
                        known = ", ".join([*subject.all_inputs, *subject.outputs])
                        raise UsageError(f"--data has '{key}', which is none of {known}")
                    key = names[int(numbered[2])]
                (feeds if key in subject.all_inputs else expected)[key] = array
            for port in subject.session.get_inputs():
                is_needed = port.name not in subject.states or expected
                if is_needed and port.name not in feeds and not port.type.startswith("optional"):
                    raise UsageError(f"--data has no array for the input '{port.name}'")
            case = (
                Case(label, feeds, expected) if expected else self._with_expectation(label, feeds)
            )
            if case is None:
                raise UsageError(f"the model cannot run the inputs in --data: {self._rejection}")
            yield case

    def _generated_cases(self) -> Iterator[Case]:
        from .sample_inputs import INTEGER_RANGES, Sampler
        from .verification import cases_at_other_sizes, size_label

        subject, reference = self._subject, self._reference
        ports = [port for port in subject.session.get_inputs() if port.name in subject.inputs]
        specs = [spec for spec in self._specs if not spec.is_fixed]
        # The specs for an ONNX file may name only some of its inputs.
        value_ranges = {
            s.name if s.name in subject.inputs else p.name: s.range
            for p, s in zip(ports, specs, strict=False)
            if s.range
        }
        examples = reference.examples()
        sampler = Sampler(ports, examples, reference.example_shapes(), value_ranges)

        def attempt(changes: dict[str, int]) -> Case | None:
            sizes = sampler.sizes | changes
            for integers in INTEGER_RANGES[: None if sampler.has_free_integers() else 1]:
                if case := self._with_expectation(
                    size_label(sizes), sampler.inputs(sizes, integers)
                ):
                    return case
            return None

        declared = subject.recorded("opcast.axis_ranges", {})
        ranges = {}
        for name, size in sampler.sizes.items():
            low, high = declared.get(name, (1, None))
            ranges[name] = (max(low or 1, 1), high)
            if name in sampler.guessed:
                sampler.sizes[name] = int(min(max(size, low or 1), high or math.inf))

        fits = all(sampler.shape(name, sampler.sizes) == e.shape for name, e in examples.items())
        if examples and fits and (case := self._with_expectation("the example", examples)):
            yield case
        first = attempt({})
        for size in _LARGER_GUESSES if sampler.guessed else ():
            larger = sampler.sizes | dict.fromkeys(sampler.guessed[1:] or sampler.guessed, size)
            elements = sum(math.prod(sampler.shape(port.name, larger)) for port in ports)
            if first is None and elements <= _MOST_GUESSED_ELEMENTS and (first := attempt(larger)):
                sampler.sizes = larger
        if first is None:
            raise RunError(f"the model rejects generated inputs ({self._rejection}); use --data")
        yield first
        optional = [port.name for port in ports if port.type.startswith("optional")]
        rest = {name: value for name, value in first.feeds.items() if name not in optional}
        if optional and (case := self._with_expectation(f"without {', '.join(optional)}", rest)):
            yield case
        yield from cases_at_other_sizes(sampler.sizes, ranges, attempt, self._remarks)

    def _baseline(self, precision: PrecisionOptions) -> _native.Compiled:
        options = CompileOptions(
            inputs=self._arguments.input,
            method=self._arguments.method,
            state_io=self._subject.inputs != self._subject.all_inputs,
            precision=precision,
        )
        return _native.compile(self._model, options, [])

    def run(self) -> Report:
        from .verification import verify

        cases = self._given_cases() if self._arguments.data else self._generated_cases()
        cases, seen = itertools.tee(cases) if self._toolchain else (cases, iter(()))
        report = verify(
            self._subject, cases, lambda feeds: self._reference.intermediates(feeds), self._baseline
        )
        report.remarks += self._remarks
        if self._toolchain is not None:
            self._add_toolchain_findings(report, seen, self._toolchain)
        return report

    def _add_toolchain_findings(
        self, report: Report, cases: Iterator[Case], toolchain: ToolchainSession
    ) -> None:
        if toolchain.only_compiles:
            name = self._arguments.runtime or "the runner"
            report.remarks.append(f"{name} only built the file; the values are onnxruntime's")
        failed = (case for case, run in zip(cases, report.runs, strict=False) if not run.passed)
        if case := next(failed, None):
            try:
                report.divergence = toolchain.first_wrong_node(case.feeds) or report.divergence
            except Exception as error:  # the difference itself must still be reported
                report.remarks.append(f"the node cannot be located: {first_line(error)}")


def _runner(arguments: argparse.Namespace) -> Runner | None:
    """None for the onnxruntime in this process."""
    from .._run.runner import Runner, builtin_command, split_command

    if arguments.runner is not None:
        return Runner(split_command(arguments.runner))
    if arguments.runtime in (None, "onnxruntime"):
        return None
    return Runner(builtin_command(arguments.runtime), arguments.runtime)


def _as_json(report: Report) -> str:
    def finite(value: Any) -> Any:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    fields = asdict(report, dict_factory=lambda pairs: {key: finite(v) for key, v in pairs})
    return json.dumps({"passed": report.passed, **fields}, indent=2)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="opcast verify", description="Compares with the model.")
    parser.add_argument("model")
    parser.add_argument("onnx")
    parser.add_argument("--input", action="append", default=[], metavar="SPEC")
    parser.add_argument("--data", metavar="INPUTS.npz")
    parser.add_argument("--method", default="forward")
    parser.add_argument("--model", dest="model_name", default="", metavar="NAME")
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--runtime",
        metavar="NAME",
        help="onnxruntime (the default), onnxruntime-cuda, opencv, openvino, qnn or tensorrt",
    )
    where.add_argument("--runner", metavar="COMMAND", help="any other, as for opcast probe")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args(argv)
    try:
        sessions.require_module("onnxruntime", "verify")
        with _runner(arguments) or contextlib.nullcontext() as runner:
            report = _Command(arguments, runner).run()
    except Error as error:
        print(f"opcast: error: {printable(str(error))}", file=sys.stderr)
        if arguments.json:
            print(json.dumps({"passed": False, "error": str(error)}))
        return 2
    except KeyboardInterrupt:
        return 130
    print(_as_json(report) if arguments.json else printable(str(report)))
    return 0 if report.passed else 1


if __name__ == "__main__":
    # Otherwise PyTorch falls back to a full unpickler for what its safe one rejects.
    os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"
    os.environ.pop("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", None)
    sys.exit(main())
