"""Holds an export to its target's real toolchain, which stays running between tests."""

import atexit
import functools

import pytest
from harness import Function
from torch import nn

from opcast._run.runner import Runner, builtin_command
from opcast._run.toolchains import installed_package
from tools.vendors.judge import Judge
from tools.vendors.subjects import live

VENDORS = ("tensorrt", "openvino", "opencv", "qnn")


@functools.cache
def runner(name):
    if installed_package(name) is None:
        pytest.skip(f"{name} is not installed")
    started = Runner(builtin_command(name), name)
    atexit.register(started.close)
    return started


def judge(target):
    name = target.partition("@")[0]
    return Judge(target, runner(name), static=name == "qnn", in_float16=name == "qnn")


def assert_right(target, model, *inputs, dynamic_shapes=None):
    """Each of `inputs` is a tuple of arguments. The first is the export's example."""
    model = model.eval() if isinstance(model, nn.Module) else Function(model)
    verdict, details = judge(target).verdict(live("model", model, inputs, dynamic_shapes))
    assert verdict == "right", details
