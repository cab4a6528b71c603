"""Writes data/kernels/NAME.txt with the prober of `opcast probe`, on the installed toolchain.

With operator names, prints the findings for those and writes nothing.
"""

import argparse
import importlib.metadata
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import onnx
from onnx import defs
from onnx_schemas import ROOT, dtypes_of, principal_parameter, versions

from opcast._probe.findings import Findings
from opcast._probe.judge import Judge
from opcast._probe.samples import SAMPLES
from opcast._probe.survey import Survey
from opcast._probe.versions import Kernel
from opcast._run.runner import Runner, builtin_command

DISTRIBUTIONS = {
    "onnxruntime": "onnxruntime",
    "onnxruntime-cuda": "onnxruntime-gpu",
    "opencv": "opencv-python-headless",
    "openvino": "openvino",
    "qnn": "onnxruntime-qnn",
    "tensorrt": "tensorrt-rtx",
}
ABSENT = ("int16", "uint16", "uint32", "uint64", "float64")  # from TensorRT
# Reads the kernels of an onnxruntime, which need not be the one that this process has loaded.
REGISTRY = """
import json
from onnxruntime.capi._pybind_state import get_all_opkernel_def
kernels = [k for k in get_all_opkernel_def() if not k.domain]
print(json.dumps([[k.provider, k.op_name, *k.version_range, k.type_constraints] for k in kernels]))
"""


def registered_kernels(provider: str, prefix: list[str]) -> list[Kernel]:
    """Those in a provider's registry. `prefix` is a command that chooses the onnxruntime."""
    output = subprocess.check_output([*prefix, sys.executable, "-c", REGISTRY])
    entries: list[Any] = [entry[1:] for entry in json.loads(output) if entry[0] == provider]
    kernels = []
    for version in versions():
        op, since = version.schema.name, version.schema.since_version
        parameter = principal_parameter(version.schema)
        types = [
            name
            for entry_op, first, last, constraints in entries
            # A kernel whose range has no end serves only the operator version that it starts at.
            if entry_op == op and (since == first or first < since <= last < 2**31 - 1)
            for name in constraints.get(parameter.type_str, parameter.types)
        ]
        dtypes = dtypes_of(re.findall(r"tensor\(\w+\)", " ".join(types)))
        kernels += [Kernel(op, version.first, version.last, dtype) for dtype in dtypes]
    return kernels


def onnxruntime_kernels(survey: Survey, registered: list[Kernel]) -> list[Kernel]:
    """Leaves out what it could run only by expanding an operator's definition, on a rare dtype.

    That loads at some of the version's opsets and not at others, and takes no care over overflow.
    """
    listed = {(kernel.op, kernel.first, kernel.dtype) for kernel in registered}

    def is_wanted(kernel: Kernel) -> bool:
        schema: Any = defs.get_schema(kernel.op, kernel.first)
        is_function = schema.has_function or schema.has_context_dependent_function
        is_listed = (kernel.op, kernel.first, kernel.dtype) in listed
        return not is_function or is_listed or kernel.dtype in ("float16", "float32")

    return survey.candidates(is_wanted)


def add_from_registry(findings: Findings, registered: list[Kernel], ops: list[str]) -> None:
    """Adds what has no probe, and marks the float16 kernels that are float32 between casts."""
    listed = {(kernel.op, kernel.first, kernel.dtype) for kernel in registered}
    for kernel, defects in findings.kernels.items():
        if kernel.dtype == "float16" and (kernel.op, kernel.first, kernel.dtype) not in listed:
            defects.append("unrounded")
    for kernel in registered:
        is_wanted = (not ops or kernel.op in ops) and kernel.first <= findings.highest_opset
        if is_wanted and (kernel.op not in SAMPLES or "float8" in kernel.dtype):
            last = min(kernel.last, findings.highest_opset)
            findings.kernels[Kernel(kernel.op, kernel.first, last, kernel.dtype)] = []


def add_tensorrt_plugins(survey: Survey) -> None:
    """TensorRT has these and its sibling does not, so the profile alone says where they apply."""
    found, ops = survey.findings, ("DeformConv", "NonMaxSuppression", "NonZero", "RoiAlign")
    floats = survey.candidates(lambda k: k.op in ops and k.dtype in ("float16", "float32"))
    found.kernels |= {kernel: [] for kernel in floats}
    conditions = found.avoided.get("ScatterElements", [])
    conditions[:] = [condition for condition in conditions if not condition.startswith("reduction")]


def cuda_kernels() -> list[Kernel]:
    """The providers start before they list kernels, so idle functions stand in for NVIDIA's."""
    folder = importlib.metadata.distribution("onnxruntime-gpu").locate_file("onnxruntime/capi")
    providers = [f"{folder}/libonnxruntime_providers_{name}.so" for name in ("cuda", "tensorrt")]
    listing = subprocess.check_output(["readelf", "-W", "--dyn-syms", *providers], text=True)
    names = re.findall(r"UND ((?:cu[a-zA-Z]|create[A-Z]|get[A-Z])\w*)", listing)
    source = "".join(f"long {name}(void) {{ return 0; }}\n" for name in set(names))
    with tempfile.TemporaryDirectory() as scratch:
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", f"{scratch}/idle.so"]
        subprocess.run(command, input=source, text=True, check=True)
        for library in ("libcuda.so.1", "libnvinfer.so.10", "libnvonnxparser.so.10"):
            Path(scratch, library).symlink_to("idle.so")
        # PyTorch brings the rest of CUDA's libraries.
        folders = [scratch, *map(str, Path(onnx.__file__).parents[1].glob("nvidia/*/lib"))]
        libraries = [f"LD_LIBRARY_PATH={':'.join(folders)}", f"LD_PRELOAD={scratch}/idle.so"]
        return registered_kernels("CUDAExecutionProvider", ["env", *libraries])


def measure(name: str, ops: list[str], journal: Path | None) -> Findings:
    if name == "onnxruntime-cuda":
        return Findings(
            kernels={kernel: [] for kernel in cuda_kernels() if not ops or kernel.op in ops}
        )
    with Runner(builtin_command(name), name, patience=120) as runner:
        survey = Survey(Judge(runner, journal, name), ops)
        if name == "onnxruntime":
            # The variants and the chains take their right results from it.
            registered = registered_kernels("CPUExecutionProvider", [])
            survey.find_opsets()
            survey.find_kernels(onnxruntime_kernels(survey, registered))
            add_from_registry(survey.findings, registered, ops)
            return survey.findings
        if name == "tensorrt":
            # Compiling shows nothing of rounding, so bfloat16 can be probed like any other dtype.
            survey.find_opsets()
            survey.find_kernels(survey.candidates(lambda kernel: kernel.dtype not in ABSENT))
            survey.find_variants()
            add_tensorrt_plugins(survey)
            return survey.findings
        return survey.run()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=DISTRIBUTIONS)
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--journal", type=Path, help="keeps verdicts for the next run")
    arguments = parser.parse_args()
    findings = measure(arguments.runtime, arguments.ops, arguments.journal)
    if arguments.ops:
        print(findings.table(), end="")
        return
    package = DISTRIBUTIONS[arguments.runtime]
    header = (
        f"# Measured on {package} {importlib.metadata.version(package)} "
        "by tools/probe_runtime.py; do not edit.\n# docs/probing.md describes the lines.\n"
    )
    (ROOT / f"data/kernels/{arguments.runtime}.txt").write_text(header + findings.table())
    print(
        f"for the profile: opsets {findings.lowest_opset} to {findings.highest_opset}",
        findings.limits,
    )


if __name__ == "__main__":
    main()
