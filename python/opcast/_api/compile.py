"""`opcast.compile`: ONNX segments where the target can, and PyTorch for the rest."""

from __future__ import annotations

import inspect
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from .. import _native
from .._capture import arguments, lower_live
from .._capture.batches import batch_namer
from .._capture.custom import Translations
from .._capture.internals import op_name
from .._capture.model_state import capturing, state_restored
from .._errors import UsageError, WriteError
from .._inputs.signature import count_leaves, describe_arguments, describe_result
from .._inputs.structure import result_tree
from .._options import CompileOptions, PartitionOptions, PrecisionOptions
from .._run.bundle import MANIFEST, Bundle
from .._run.calibration import Calibration, CalibrationData, precision_options
from .._run.compiled_module import CompiledModule
from .._run.program import warn
from .._run.providers import Provider, Providers, resolve, target_of
from .export import Model, require_model


def _op_name(op: Any) -> str:
    op = getattr(op, "_opoverload", op)  # what torch.library.custom_op returns
    if isinstance(op, torch._ops.OpOverloadPacket):
        return str(op._qualified_op_name)
    if isinstance(op, torch._ops.OpOverload):
        return op_name(op)
    if not isinstance(op, str):
        raise UsageError(f"torch_executed_ops: {op!r} is neither a name nor an op of torch.ops")
    name = op.removeprefix("torch.ops.").removesuffix(".default")
    return name if "::" in name else name.replace(".", "::", 1) if "." in name else f"aten::{name}"


def _module_paths(model: Any, wanted: Any) -> list[str]:
    """`wanted` is a path, a module, a class, or a class's name."""
    classes: dict[str, str] = {}
    if isinstance(model, torch.export.ExportedProgram):
        stacks = (node.meta.get("nn_module_stack", {}) for node in model.graph.nodes)
        classes = {path: str(kind) for stack in stacks for path, kind in stack.values()}
    modules = (
        dict(model.named_modules(remove_duplicate=False))
        if isinstance(model, torch.nn.Module)
        else {}
    )
    for path, module in modules.items():
        kind = type(module)
        classes[path] = getattr(module, "original_name", f"{kind.__module__}.{kind.__qualname__}")
    if isinstance(wanted, torch.nn.Module):
        paths = [path for path, module in modules.items() if module is wanted]
        return paths or [type(wanted).__name__]
    if isinstance(wanted, type):
        paths = [path for path, module in modules.items() if isinstance(module, wanted)]
        return paths or _module_paths(model, f"{wanted.__module__}.{wanted.__qualname__}")
    if not isinstance(wanted, str):
        raise UsageError(f"torch_executed_modules: {wanted!r} is no path, module or class")
    if wanted in classes:
        return [wanted]
    short = wanted.rpartition(".")[2]
    return [path for path, name in classes.items() if name.rpartition(".")[2] == short] or [wanted]


def _listed(items: Any) -> list[Any]:
    is_many = isinstance(items, list | tuple | set | frozenset) or inspect.isgenerator(items)
    return list(items) if is_many else [] if items is None else [items]


def compile(
    model: Model,
    args: Any = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    target: str | os.PathLike[str] = "onnxruntime",
    opset_version: int | None = None,
    providers: Providers = None,
    fallback_target: str | os.PathLike[str] = "",
    min_block_size: int = 3,
    torch_executed_ops: Iterable[Any] = (),
    torch_executed_modules: Iterable[Any] = (),
    require_full_compilation: bool = False,
    dryrun: bool | str | os.PathLike[str] = False,
    int32: bool = False,
    input_ranges: Mapping[str, tuple[int, int]] | None = None,
    strict: bool = False,
    dynamo: bool = True,
    axis_ranges: Mapping[str, range] | None = None,
    precision: str | torch.dtype | None = None,
    keep_precision: str | Sequence[str] = (),
    quantize: str | None = None,
    block_size: int | None = None,
    calibration: CalibrationData | None = None,
) -> Any:
    """Returns a `CompiledModule` that is called like `model`, and computes it for inference.

    Args:
        providers: onnxruntime's, in order: "cpu", "cuda", "tensorrt", "openvino" or full names,
            each alone or paired with its options.
        fallback_target: A second ONNX target that runs the rest, in place of PyTorch.
        min_block_size: A segment of fewer PyTorch calls stays with PyTorch.
        torch_executed_ops: Names such as "aten::topk", or ops of `torch.ops`.
        torch_executed_modules: Paths, modules or classes.
        require_full_compilation: Refuses rather than falling back.
        dryrun: Prints and returns the report instead of a module. A path also saves it.

    The other arguments are those of `export`.
    """
    require_model(model)
    chosen = resolve(providers)
    samples = None if calibration is None else Calibration(calibration)
    options = CompileOptions(
        opset_version=opset_version,
        target=os.fspath(target),
        int32=bool(int32),
        input_ranges=dict(input_ranges or {}),
        strict=bool(strict),
        state_io=True,
        precision=precision_options(precision, True, keep_precision, quantize, block_size, samples),
    )
    _native.check_options(options)
    partitioning = PartitionOptions(
        min_block_size=min_block_size,
        torch_executed_ops=sorted({_op_name(op) for op in _listed(torch_executed_ops)}),
        torch_executed_modules=sorted(
            {
                path
                for each in _listed(torch_executed_modules)
                for path in _module_paths(model, each)
            }
        ),
        require_full_compilation=bool(require_full_compilation),
        provider_target=target_of(chosen),
        fallback_target=os.fspath(fallback_target),
    )
    with capturing(model, arguments.training_mode(None, model), is_export=False):
        call = arguments.example_call(model, args, kwargs, dynamo=dynamo)
        job = lower_live.make_job(
            model, call, options, dynamic_shapes, None, Translations(None), axis_ranges
        )
        prepared = lower_live.prepare(job, dynamo=dynamo, keeps_ops=not require_full_compilation)
        result = prepared.result
        if result is None:
            example_args, example_kwargs = job.call.arguments(
                [t.clone() for t in job.sizer.tensors]
            )
            with state_restored(model):
                result = result_tree(model(*example_args, **example_kwargs))

    def split(**changes: Any) -> _native.Partition:
        return prepared.compile(
            lambda m, o, notes: _native.partition(m, replace(o, **changes), partitioning, notes)
        )

    if samples:
        samples.name_inputs = batch_namer(model, job.call, job.options.input_names)
        with tempfile.TemporaryDirectory(prefix="opcast-") as scratch:
            split(precision=PrecisionOptions()).write(os.fsencode(Path(scratch) / "bundle"))
            samples.pass_through(Path(scratch) / "bundle")
    partition = split()
    for message in partition.warnings():
        warn(message)
    report = partition.describe()
    if dryrun:
        print(report)
        if dryrun is not True:
            _write_report(dryrun, report)
        return report

    classes: dict[str, type] = {}
    own = {
        "arguments": describe_arguments(job.call),
        "result": describe_result(result, classes),
        "example_sizes": job.sizer.example,
    }
    bundle = _temporary_bundle(partition, own, chosen)
    for note in bundle.notes:
        warn(str(note))
    is_program = isinstance(model, torch.export.ExportedProgram)
    return CompiledModule(
        bundle,
        state_owner=prepared.capture.weights() if is_program and prepared.capture else model,
        classes=classes,
        signature=inspect.Signature(list(job.call.parameters)),
        report=report,
    )


def _write_report(path: Any, report: str) -> None:
    try:
        Path(path).write_text(report, encoding="utf-8")
    except OSError as error:
        raise WriteError(f"cannot write the report: {error}") from error


def _temporary_bundle(
    partition: _native.Partition, own: dict[str, Any], providers: list[Provider]
) -> Bundle:
    """In a folder that lasts as long as the result, so that it can be saved."""
    scratch = tempfile.mkdtemp(prefix="opcast-")
    try:
        folder = Path(scratch) / "bundle"
        partition.write(os.fsencode(folder))
        manifest = json.loads((folder / MANIFEST).read_bytes())
        changed = (
            manifest["metadata"].get(f"opcast.{key}", "[]") for key in ("mutated_inputs", "states")
        )
        outputs = manifest["outputs"][
            : len(manifest["outputs"]) - sum(len(json.loads(c)) for c in changed)
        ]
        # A scripted model may return a list whose length depends on the input.
        if count_leaves(own["result"]) != len(outputs) or any("kind" in port for port in outputs):
            own["result"] = None
        (folder / MANIFEST).write_text(json.dumps(manifest | {"python": own}), encoding="utf-8")
        bundle = Bundle(folder, providers)
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    weakref.finalize(bundle, _remove_if_ours, scratch, os.getpid())
    return bundle


def _remove_if_ours(folder: str, process: int) -> None:
    if os.getpid() == process:  # and not a fork of it
        shutil.rmtree(folder, ignore_errors=True)
