"""Runs each operator version on each dtype in a real runtime, and writes data/kernels/NAME.txt.

A kernel is listed if it gives the right values on ordinary data. Further trials find the kinds of
value on which it does not. With operator names, prints the findings for those and writes nothing.
"""

import argparse
import multiprocessing
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection

import numpy as np
from onnx_schemas import ROOT, Version, dtypes_of, principal_parameter, versions
from probe.models import build_model, declare_outputs, expected_outputs
from probe.runtimes import RUNTIMES, Runtime
from probe.samples import SAMPLES, Array, Sample
from probe.values import trials

SECONDS_PER_PROBE = 120
TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1, "float32": 1e-4, "float64": 1e-9}
# The reference computes these in float32 at best, as the specification has it.
SINGLE_PRECISION = (
    "Erf Gelu Selu Elu Celu LeakyRelu HardSigmoid HardSwish LayerNormalization GroupNormalization "
    "RMSNormalization BatchNormalization InstanceNormalization Attention"
)


@dataclass(frozen=True)
class Probe:
    version: Version
    dtype: str


def agrees(sample: Sample, dtype: str, got: Array, wanted: Array) -> bool:
    if wanted.dtype.name == "bfloat16":
        wanted = wanted.astype(np.float32)
    if got.shape != wanted.shape or got.dtype != wanted.dtype:
        return False
    if sample.random or wanted.dtype.kind != "f":
        return sample.random or np.array_equal(got, wanted)
    tolerance = TOLERANCES.get(dtype, 1e-4)
    if sample.op in SINGLE_PRECISION.split() or wanted.dtype != np.float64:
        tolerance = max(tolerance, 1e-6)
    return bool(np.allclose(got, wanted, tolerance, tolerance, equal_nan=True))


@cache
def expected(op: str, dtype: str, trial: str) -> list[Array]:
    return list(expected_outputs(SAMPLES[op], dtype, trial))


def passes(runtime: Runtime, probe: Probe, trial: str) -> bool:
    sample = SAMPLES[probe.version.schema.name]
    try:
        wanted = expected(sample.op, probe.dtype, trial)
        model, feeds = build_model(sample, probe.dtype, trial, probe.version.first)
        declare_outputs(model, wanted)
        got = runtime.run(model, feeds)
    except Exception:  # Each runtime has its own; what cannot be checked is not listed.
        return False
    return all(agrees(sample, probe.dtype, *pair) for pair in zip(got, wanted, strict=True))


def work(runtime: Runtime, probes: list[Probe], pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    for probe in probes:
        plain, *others = trials(SAMPLES[probe.version.schema.name], probe.dtype)
        if passes(runtime, probe, plain):
            pipe.send([trial for trial in others if not passes(runtime, probe, trial)])
        else:
            pipe.send(None)


def defects(runtime: Runtime, probes: list[Probe]) -> Iterator[list[str] | None]:
    """For each probe its failed trials, or None for no kernel. A crash or hang counts as none."""
    done = 0
    while done < len(probes):
        ours, theirs = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(
            target=work, args=(runtime, probes[done:], theirs)
        )
        worker.start()
        theirs.close()
        try:
            while done < len(probes):
                done += 1
                if not ours.poll(SECONDS_PER_PROBE):
                    raise EOFError
                yield ours.recv()
        except EOFError:
            yield None
        finally:
            worker.kill()
            worker.join()


def is_expanded(runtime: Runtime, version: Version, dtype: str) -> bool:
    """Whether the runtime could only expand the operator's definition, for an uncommon dtype.

    That loads at some of the version's opsets and not at others, and takes no care over overflow.
    """
    schema = version.schema
    is_function = schema.has_function or schema.has_context_dependent_function
    if not is_function or runtime.registered is None:
        return False
    return dtype not in ("float16", "float32", *runtime.registered(version))


def kernel_lines(runtime: Runtime, ops: list[str]) -> list[str]:
    chosen = [v for v in versions() if not ops or v.schema.name in ops]
    probes = [
        Probe(version, dtype)
        for version in chosen
        if version.schema.name in SAMPLES
        for dtype in dtypes_of(list(principal_parameter(version.schema).types))
        if "float8" not in dtype and dtype not in runtime.ignored_dtypes
        if not is_expanded(runtime, version, dtype)
    ]
    found: dict[Version, dict[str, list[str]]] = {v: defaultdict(list) for v in chosen}
    for probe, failed in zip(probes, defects(runtime, probes), strict=True):
        for column in [] if failed is None else ["runs", *failed]:
            found[probe.version][column].append(probe.dtype)
    rows: list[tuple[str, int, int, str]] = []
    for version, columns in found.items():
        op, first = version.schema.name, version.first
        if runtime.registered:
            registered = runtime.registered(version)
            columns["runs"] += [d for d in registered if op not in SAMPLES or "float8" in d]
            if "float16" in columns["runs"] and "float16" not in registered:
                columns["unrounded"] = ["float16"]
        if not columns["runs"]:
            continue
        text = " ".join(f"{name}={','.join(dtypes)}" for name, dtypes in columns.items())
        if rows and (rows[-1][0], rows[-1][2] + 1, rows[-1][3]) == (op, first, text):
            first = rows.pop()[1]
        rows.append((op, first, version.last, text))
    return [" ".join(map(str, row)) for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=RUNTIMES)
    parser.add_argument("ops", nargs="*")
    arguments = parser.parse_args()
    runtime = RUNTIMES[arguments.runtime]()
    text = "\n".join(kernel_lines(runtime, arguments.ops)) + "\n"
    if arguments.ops:
        print(text, end="")
        return
    header = (
        f"# Measured on {arguments.runtime} {runtime.version} "
        "by tools/probe_runtime.py; do not edit.\n"
        "# OP FIRST LAST, the dtypes that it runs on, then those that show each defect.\n"
    )
    (ROOT / f"data/kernels/{arguments.runtime}.txt").write_text(header + text)


if __name__ == "__main__":
    main()
