"""`opcast export`, which the native command hands over to Python."""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
import time
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NoReturn

from .._errors import (
    Error,
    ExportWarning,
    FormatError,
    InternalError,
    UnsupportedError,
    WriteError,
    printable,
)
from .._pretrained.source import require

if TYPE_CHECKING:
    from .export_pretrained import ExportedFolder

# The name in --json and the exit status. Any other error is one of usage.
_FAILURES = {
    UnsupportedError: ("unsupported", 1),
    InternalError: ("internal", 1),
    FormatError: ("format", 2),
    WriteError: ("write", 2),
}


_FOR_FILES = "For a model in one file, such as a .pt2 or an .onnx, use `opcast convert`."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)}\nSee `opcast export --help`. {_FOR_FILES}\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="opcast export",
        description="Exports a Hugging Face model to a folder with its graphs and configs.",
        epilog=_FOR_FILES,
    )
    add = parser.add_argument
    add("model", metavar="NAME|FOLDER", help="a model on the Hub, or its folder")
    add("-o", "--output", required=True, metavar="DIR", help="the folder to write")
    add("--task", help="one of optimum's tasks (default: the one that the model was saved for)")
    add("--layout", default="optimum", choices=("optimum", "transformers.js"))
    add("--revision", help="a branch, tag or commit on the Hub")
    add("--trust-remote-code", action="store_true", help="run code from the model's repository")
    add("--opset", dest="opset_version", type=int, metavar="N")
    add("--target", default="onnxruntime", metavar="NAME|FILE")
    add(
        "-i",
        "--input",
        dest="inputs",
        action="append",
        default=[],
        metavar="SPEC",
        help="pins or renames axes, as in 'input_ids:int64[1,128]'",
    )
    add(
        "--output-names",
        type=lambda text: [name.strip() for name in text.split(",")],
        default=[],
        metavar="A,B",
    )
    add("--int32", action="store_true", help="narrow int64 tensors to int32")
    add("--strict", action="store_true", help="refuse wherever there would be a note")
    add("--no-optimize", dest="optimize", action="store_false", help="skip the optimiser")
    add("--external-data", action="store_const", const=True, help="put the weights in a data file")
    add("--precision", metavar="float16|bfloat16|float32")
    add("--keep-io-types", action="store_true", help="leave the inputs' and outputs' dtypes")
    add("--keep-precision", action="append", default=[], metavar="PATTERN", help="modules to leave")
    add("--quantize", metavar="int8-weights|int4-weights|int8-dynamic|int8-static")
    add("--block-size", type=int, metavar="N", help="how many weights share a scale")
    add("--calibration", metavar="DATA.npz", help="inputs, with keys such as case0_input_ids")
    add("-q", "--quiet", action="store_true", help="print only notes and errors")
    add("--json", action="store_true", help="print the result as JSON")
    return parser


def _names(names: Sequence[str]) -> str:
    cached = sum(name.startswith(("past_key_values.", "present.")) for name in names)
    plain = [name for name in names if not name.startswith(("past_key_values.", "present."))]
    return ", ".join(plain) + (f", and {cached} of the cache" if cached else "")


def _summary(result: ExportedFolder, seconds: float) -> str:
    width = max(map(len, result.files))
    lines = [f"wrote {result.path} for {result.task} in {seconds:.1f} s"]
    for name, size in result.files.items():
        readable = f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"
        lines.append(f"  {name:{width}}  {readable:>10}")
        if program := result.graphs.get(name):
            lines[-1] += f"  opset {program.opset_version}"
            if program.weight_error is not None:
                lines[-1] += f", weights off by {100 * program.weight_error:.2g}%"
            lines.append(f"    inputs   {_names(program.input_names)}")
            lines.append(f"    outputs  {_names(program.output_names)}")
    return "\n".join(lines)


def _as_json(result: ExportedFolder, seconds: float) -> dict[str, Any]:
    graphs = {
        name: {
            "opset": p.opset_version,
            "inputs": p.input_names,
            "outputs": p.output_names,
            "weight_error": p.weight_error,
        }
        for name, p in result.graphs.items()
    }
    return {
        "ok": True,
        "path": os.fspath(result.path),
        "task": result.task,
        "files": result.files,
        "graphs": graphs,
        "notes": [asdict(note) for note in result.notes],
        "seconds": round(seconds, 3),
    }


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    # Other libraries' warnings are about their own code, which the user did not write.
    if issubclass(category, ExportWarning):
        print(f"warning: {printable(str(message))}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    start = time.perf_counter()
    options = vars(_parser().parse_args(argv))
    quiet, as_json = options.pop("quiet"), options.pop("json")
    try:
        require("torch", "opcast export")
        from .export_pretrained import export_pretrained

        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            result = export_pretrained(**options, verbose=not quiet)
    except Error as error:
        kind, status = _FAILURES.get(type(error), ("usage", 2))
        print(f"error: {printable(str(error))}", file=sys.stderr)
        if as_json:
            refusals = [asdict(refusal) for refusal in getattr(error, "refusals", ())]
            print(
                json.dumps(
                    {"ok": False, "error": kind, "message": str(error), "refusals": refusals}
                )
            )
        return status
    except KeyboardInterrupt:
        return 130
    seconds = time.perf_counter() - start
    if as_json:
        print(json.dumps(_as_json(result, seconds)))
    elif not quiet:
        print(printable(_summary(result, seconds)))
    return 0


if __name__ == "__main__":
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if {"-q", "--quiet"} & set(sys.argv) or not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # Unwinding removes the unfinished folder.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
