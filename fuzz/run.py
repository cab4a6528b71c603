"""Seeds the fuzz targets from the project's own files, and runs each in turn.

    python fuzz/run.py build/fuzz --seconds 600 [TARGET]...

Corpora and findings are kept under BUILD/corpus and BUILD/findings.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import random
import re
import subprocess
import sys
import warnings
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from onnx.backend.test.loader import load_model_tests

ROOT = Path(__file__).parents[1]
ARCHIVES = ROOT / "tests" / "archives"
# TorchScript writes a dtype as its place in this list.
DTYPE_CODES = [
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "-",
    "complex64",
    "-",
    "bool",
]


def records_of(data: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = archive.namelist()
        top = os.path.commonpath(names)
        return {os.path.relpath(name, top or "."): archive.read(name) for name in names}


def joined(records: dict[str, bytes]) -> bytes:
    """The form that targets.cpp splits."""
    return b"".join(b"\n@@@%s\n%s" % (name.encode(), data) for name, data in records.items())


def lowered(build: Path, archive: str, specs: list[str]) -> bytes:
    command: list[str | Path] = [
        build / "opcast",
        "convert",
        ARCHIVES / archive,
        "-o",
        build / "seed.onnx",
    ]
    options = ["--dump-after=lower", *(f"--input={spec}" for spec in specs)]
    dump = subprocess.run([*command, *options], capture_output=True, check=True).stderr
    return dump[dump.index(b"graph(") : dump.rindex(b"\n}") + 2]


def safetensors_file(dtype: str, shape: list[int], size: int) -> bytes:
    entry = {"dtype": dtype, "shape": shape}
    places = {"a": [0, size], "b": [size, 2 * size]}
    header = {name: entry | {"data_offsets": place} for name, place in places.items()}
    text = json.dumps({"__metadata__": {"format": "pt"}} | header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(range(2 * size))


def script_of(call: dict[str, Any]) -> bytes:
    """A line of input specs, and a method's body that makes one of the sample calls."""
    specs: list[str] = []

    def spell(argument: Any) -> str:
        if isinstance(argument, list):
            return f"[{', '.join(map(spell, argument))}]"
        if isinstance(argument, dict) and "tensor" in argument:
            specs.append(f"x{len(specs)}:{argument['tensor']}")
            return f"x{len(specs) - 1}"
        if isinstance(argument, dict) and "dtype" in argument:
            return str(DTYPE_CODES.index(argument["dtype"]))
        return json.dumps(argument) if isinstance(argument, str) else repr(argument)

    arguments = [*map(spell, call["args"])]
    arguments += [f"{name}={spell(value)}" for name, value in call["named"].items()]
    name = call["op"].split(".")[0].replace("::", ".")
    return f"{' '.join(specs)}\n    return ops.{name}({', '.join(arguments)})".encode()


def onnx_models() -> list[bytes]:
    """The small graphs of ONNX's own node tests, which the onnx package builds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        models = [test.model for test in load_model_tests(kind="node")]
    return [model.SerializeToString() for model in models if model and model.ByteSize() < 4096]


def make_seeds(build: Path) -> dict[str, set[bytes]]:
    seeds: dict[str, set[bytes]] = defaultdict(set)
    choices = random.Random(0)  # of a target and an opset, which are an input's first two bytes
    for entry in json.loads((ARCHIVES / "manifest.json").read_text()):
        data = (ARCHIVES / entry["file"]).read_bytes()
        records = {
            name: record for name, record in records_of(data).items() if "sample_inputs" not in name
        }
        specs = [spec.encode() for spec in entry["inputs"]]
        seeds["archive"].add(data)
        seeds["input_spec"].update(specs)
        # Reading the source maps would take most of the time, so only small ones stay.
        kept = {n: r for n, r in records.items() if not n.endswith("debug_pkl") or len(r) < 1000}
        seeds["conversion"].add(choices.randbytes(2) + b" ".join(specs) + joined(kept))
        if entry["torch"].startswith("2.13"):
            seeds["ir_text"].add(lowered(build, entry["file"], entry["inputs"]))
        if entry["file"].endswith(".pt2"):
            seeds["graph_json"].add(joined(records))
            seeds["size_expression"].update(re.findall(rb'"expr_str": "(.*?)"', joined(records)))
        else:
            seeds["pickle"].add(joined({n: r for n, r in records.items() if n.startswith("data")}))
            seeds["torchscript_source"].update(r for n, r in records.items() if n.endswith(".py"))
    seeds["profile"].update(path.read_bytes() for path in (ROOT / "data" / "targets").iterdir())
    tensors = [("F32", [2, 3], 24), ("BF16", [], 2), ("BOOL", [4], 4), ("I64", [0, 5], 0)]
    seeds["safetensors"].update(safetensors_file(*tensor) for tensor in tensors)
    for line in (ROOT / "data" / "torch" / "samples.jsonl").read_text().splitlines():
        seeds["script_body"].add(choices.randbytes(2) + script_of(json.loads(line)))
    for path in (ROOT / "fuzz" / "scripts").iterdir():
        seeds["script_body"].add(choices.randbytes(2) + path.read_bytes())
    for model in onnx_models():
        seeds["onnx_reader"].add(model)
        seeds["onnx_conversion"].add(choices.randbytes(2) + model)
    return seeds


def fuzz(build: Path, target: str, seeds: set[bytes], seconds: int) -> bool:
    corpus, findings = build / "corpus" / target, build / "findings" / target
    corpus.mkdir(parents=True, exist_ok=True)
    findings.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(sorted(seeds)):
        (corpus / f"seed-{index}").write_bytes(seed)
    command = [str(build / "fuzz" / "fuzz"), str(corpus), f"-artifact_prefix={findings}/"]
    command += [
        f"-max_total_time={seconds}",
        "-timeout=10",
        "-entropic_scale_per_exec_time=1",
        "-verbosity=0",
        "-print_funcs=0",
        "-print_final_stats=1",
    ]
    print(f"== {target}", flush=True)
    environment = os.environ | {"OPCAST_FUZZ_TARGET": target, "OPCAST_VERIFY_IR": "1"}
    # Recording thirty frames for each allocation takes a good part of the time.
    environment.setdefault("ASAN_OPTIONS", "malloc_context_size=2:quarantine_size_mb=32")
    return subprocess.run(command, env=environment, check=False).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="configured with -DOPCAST_FUZZ=ON")
    parser.add_argument("targets", nargs="*", help="names from targets.cpp (default: all)")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    arguments = parser.parse_intermixed_args()
    seeds = make_seeds(arguments.build)
    names = arguments.targets or list(seeds)
    failed = [
        name for name in names if not fuzz(arguments.build, name, seeds[name], arguments.seconds)
    ]
    print(f"findings in: {', '.join(failed) or 'none'}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
