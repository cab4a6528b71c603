"""Describes what the installed opcast offers to programs.

Run it with a release to pin that release: python tests/python/surface.py > surface.json
"""

import dataclasses
import inspect
import json
import re
import tempfile
from pathlib import Path

from command_line import json_of, opcast_command, sample

import opcast


def parameters_of(function):
    return [
        {"name": p.name, "kind": p.kind.name, "default": re.sub(r" at 0x\w+", "", repr(p.default))}
        for p in inspect.signature(function).parameters.values()
    ]


def python_surface():
    """Each public name, with its parameters if it can be called, and its bases if it is a class."""
    names = {}
    for name in opcast.__all__:
        item = getattr(opcast, name)
        if not inspect.isclass(item):
            names[name] = {"parameters": parameters_of(item)}
            continue
        names[name] = {"bases": [base.__name__ for base in item.__mro__]}
        if dataclasses.is_dataclass(item):
            names[name]["parameters"] = parameters_of(item)
        for member, value in vars(item).items():
            if member == "__call__" or not member.startswith("_"):
                described = names[f"{name}.{member}"] = {}
                if inspect.isfunction(value):
                    described["parameters"] = parameters_of(value)
    return names


def command_flags():
    return {
        command: sorted(set(re.findall(r"(?<![\w-])--?[a-z][a-z0-9-]*", help_text(command))))
        for command in ("convert", "inspect", "verify", "partition", "ops", "targets")
    }


def help_text(command):
    lines = opcast_command(command, "--help").stdout.splitlines()
    return "\n".join(re.split(r"\s{2,}", s.strip())[0] for s in lines if s.lstrip().startswith("-"))


def key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, prefix)}
    if not isinstance(value, dict) or prefix.endswith((".operators", ".casts_added", ".axes")):
        return set()
    paths = {f"{prefix}.{key}" for key in value}
    return paths.union(*(key_paths(item, f"{prefix}.{key}") for key, item in value.items()))


def json_keys():
    model = sample("2.14/convnet.pt2")
    with tempfile.TemporaryDirectory() as folder:
        output, chip = Path(folder, "m.onnx"), Path(folder, "chip.toml")
        chip.write_text("version = 1\nonly_ops = []\n")
        printed = {
            "convert": json_of("convert", model, "-o", output),
            "verify": json_of("verify", model, output),
            "refusal": json_of("convert", model, "-o", output, "--target", chip, status=1),
            "note": json_of("convert", sample("2.13/counter.pt2"), "-o", output),
            "inspect": json_of("inspect", model, "--target", "onnx"),
            "partition": json_of("partition", model, "--dry-run", "--torch-op", "aten::linear"),
            "ops": json_of("ops", "relu6"),
            "targets": json_of("targets"),
        }
    return {name: sorted(key_paths(value)) for name, value in printed.items()}


def target_names():
    return [target["name"] for target in json_of("targets")["targets"]]


if __name__ == "__main__":
    surface = {
        "python": python_surface(),
        "flags": command_flags(),
        "json": json_keys(),
        "targets": target_names(),
    }
    print(json.dumps(surface))
