"""`opcast probe`, which the native command hands over to Python."""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from .._errors import Error, UsageError, WriteError
from .._run import sessions


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opcast probe",
        description="Measures a toolchain, and writes a profile for --target. "
        "A probe that is stopped goes on where it was when it is started again.",
    )
    add = parser.add_argument
    add("--runner", required=True, metavar="COMMAND", help="calls the toolchain on each model")
    add("-o", "--output", required=True, type=Path, metavar="PROFILE.toml")
    add("--opset", type=int, metavar="N", help="probe only this opset, which is much quicker")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for each model (120)")
    add("--ops", default="", metavar="A,B", help="probe only these operators, to try a runner out")
    add("--json", action="store_true", help="print the outcome as JSON")
    return parser


def _probe(arguments: argparse.Namespace) -> dict[str, object]:
    for package in ("numpy", "onnx", "onnxruntime"):
        sessions.require_module(package, "probe")
    from onnx import defs

    from .._run.runner import Runner, split_command
    from .judge import Judge
    from .samples import SAMPLES
    from .survey import Survey
    from .versions import LOWEST_OPSET

    output, opset, newest = arguments.output, arguments.opset, defs.onnx_opset_version()
    ops = arguments.ops.replace(",", " ").split()
    if opset is not None and not LOWEST_OPSET <= opset <= newest:
        raise UsageError(f"--opset is from {LOWEST_OPSET} to {newest}, not {opset}")
    if unknown := set(ops) - SAMPLES.keys():
        raise UsageError(f"there is no probe for an operator '{min(unknown)}'")
    if not 0 < arguments.timeout < 1e9:
        raise UsageError("--timeout is a positive number of seconds")
    if output.is_dir():
        raise WriteError(f"cannot write {output}: it is a folder")

    journal = output.with_name(output.name + ".progress")
    with Runner(split_command(arguments.runner), patience=arguments.timeout) as runner:
        try:
            findings = Survey(Judge(runner, journal, arguments.runner), ops).run(opset)
        except Error:
            # The runner itself is at fault, and its verdicts must not outlive its repair.
            if journal.is_file():
                journal.unlink()
            raise
    unfinished = output.with_name(f"{output.name}.{os.getpid()}")
    try:
        unfinished.write_text(findings.profile())
        unfinished.replace(output)
    except OSError as error:
        raise WriteError(f"cannot write {output}: {error.strerror}") from error
    journal.unlink()
    return {
        "path": str(output),
        "lowest_opset": findings.lowest_opset,
        "highest_opset": findings.highest_opset,
        "operators": len({kernel.op for kernel in findings.kernels}),
        "conditions": sum(map(len, findings.avoided.values())),
        "ran": findings.has_run,
    }


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        outcome = _probe(arguments)
    except Error as error:
        print(f"opcast: error: {ascii(str(error))[1:-1]}", file=sys.stderr)
        if arguments.json:
            print(json.dumps({"ok": False, "error": str(error)}))
        return 2
    except KeyboardInterrupt:
        print("opcast: stopped; the same command goes on from here", file=sys.stderr)
        return 130
    summary = "wrote {path}: opsets {lowest_opset} to {highest_opset}, {operators} operators, "
    summary += "{conditions} conditions to avoid" + ("" if outcome["ran"] else "; nothing was run")
    print(json.dumps({"ok": True, **outcome}) if arguments.json else summary.format(**outcome))
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the runner is ended too
    sys.exit(main())
