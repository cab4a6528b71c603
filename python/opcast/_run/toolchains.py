"""The built-in runners: `python toolchains.py NAME` speaks the protocol of docs/probing.md.

This file imports nothing of opcast, so that it also runs beside an old onnxruntime and its NumPy.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

Feeds = dict[str, Any]
# Gives the outputs, or None if it compiled the model and cannot run it.
Loaded = Callable[[Feeds], "Iterable[Any] | None"]


def _session_options(runtime: Any) -> Any:
    runtime.set_default_logger_severity(4)
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return options


def _onnxruntime(path: str) -> Loaded:
    import onnxruntime

    options = _session_options(onnxruntime)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return functools.partial(session.run, None)


def _onnxruntime_cuda(path: str) -> Loaded:
    import onnxruntime

    provider = "CUDAExecutionProvider"
    options = _session_options(onnxruntime)
    session = onnxruntime.InferenceSession(path, options, [(provider, {"use_tf32": 0})])
    session.disable_fallback()
    if provider not in session.get_providers():
        raise RuntimeError("onnxruntime could not start its CUDA provider")
    return functools.partial(session.run, None)


@functools.cache
def _qnn_devices() -> list[Any]:
    import onnxruntime
    import onnxruntime_qnn as qnn

    onnxruntime.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.EP_NAME]


def _qnn(path: str) -> Loaded:
    import onnxruntime
    import onnxruntime_qnn as qnn

    options = _session_options(onnxruntime)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    # The emulator has to be told a chip; this is the Snapdragon 8 Gen 3.
    chip = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "57", "htp_arch": "75"}
    chip["offload_graph_io_quantization"] = "0"
    options.add_provider_for_devices(_qnn_devices(), chip)
    session = onnxruntime.InferenceSession(path, options, enable_fallback=0)
    return functools.partial(session.run, None)


@functools.cache
def _openvino_core() -> Any:
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]  # its telemetry
    return importlib.import_module("openvino").Core()


def _openvino(path: str) -> Loaded:
    core = _openvino_core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(core.read_model(path), "CPU", settings)
    names = {name for port in compiled.inputs for name in port.get_names()}
    return lambda feeds: compiled({n: x for n, x in feeds.items() if n in names}).to_tuple()


def _opencv(path: str) -> Loaded:
    import cv2

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromONNX(path)

    def run(feeds: Feeds) -> Iterable[Any]:
        for name, value in feeds.items():
            net.setInput(cv2.Mat(value, wrap_channels=False), name)
        return net.forward(net.getUnconnectedOutLayersNames())

    return run


@functools.cache
def _tensorrt_builder() -> tuple[Any, Any, Any]:
    trt = importlib.import_module(installed_package("tensorrt") or "tensorrt")

    class Log(trt.ILogger):  # type: ignore[misc, name-defined]
        errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.ERROR, trt.ILogger.INTERNAL_ERROR):
                self.errors.append(message)

    log = Log()
    return trt, log, trt.Builder(log)


def _has_gpu() -> bool:
    return os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")


def _tensorrt_profile(builder: Any, network: Any, feeds: Feeds) -> Any:
    profile = builder.create_optimization_profile()
    for port in map(network.get_input, range(network.num_inputs)):
        if port.is_shape_tensor:
            profile.set_shape_input(port.name, *[feeds[port.name].ravel().tolist()] * 3)
        elif -1 in tuple(port.shape):
            profile.set_shape(port.name, *[feeds[port.name].shape] * 3)
    return profile


def _run_engine(trt: Any, log: Any, plan: Any, names: list[str], feeds: Feeds) -> list[Any]:
    """PyTorch holds the GPU's memory."""
    import torch

    runtime = trt.Runtime(log)
    engine = runtime.deserialize_cuda_engine(plan)
    context, held = engine.create_execution_context(), {}
    for name, array in feeds.items():
        on_host = engine.get_tensor_location(name) == trt.TensorLocation.HOST
        held[name] = torch.tensor(array, device="cpu" if on_host else "cuda")
        context.set_input_shape(name, array.shape)
        context.set_tensor_address(name, held[name].data_ptr())
    for name in names:
        if -1 in (shape := tuple(context.get_tensor_shape(name))):
            raise RuntimeError(f"the size of '{name}' depends on the data, so it cannot be run")
        like = torch.from_numpy(np.empty(0, trt.nptype(engine.get_tensor_dtype(name))))
        held[name] = like.new_empty(shape, device="cuda")
        context.set_tensor_address(name, held[name].data_ptr())
    if not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
        raise RuntimeError("; ".join(log.errors) or "the engine did not run")
    return [held[name].cpu().numpy() for name in names]


def _tensorrt(path: str) -> Loaded:
    trt, log, builder = _tensorrt_builder()
    log.errors.clear()
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, log)
    if not parser.parse_from_file(path):
        raise RuntimeError("; ".join(str(parser.get_error(i)) for i in range(parser.num_errors)))

    def run(feeds: Feeds) -> list[Any] | None:
        config = builder.create_builder_config()
        config.clear_flag(trt.BuilderFlag.TF32)
        if not _has_gpu():
            config.num_compute_capabilities = 1
            config.set_compute_capability(trt.ComputeCapability.SM89, 0)
        config.add_optimization_profile(_tensorrt_profile(builder, network, feeds))
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise RuntimeError("; ".join(log.errors) or "the engine did not build")
        names = [network.get_output(index).name for index in range(network.num_outputs)]
        return _run_engine(trt, log, plan, names, feeds) if _has_gpu() else None

    run.parser = parser  # type: ignore[attr-defined]  # it owns the network's weights
    return run


# How to load a model, and the packages that can.
TOOLCHAINS: dict[str, tuple[Callable[[str], Loaded], tuple[str, ...]]] = {
    "onnxruntime": (_onnxruntime, ("onnxruntime",)),
    "onnxruntime-cuda": (_onnxruntime_cuda, ("onnxruntime",)),
    "opencv": (_opencv, ("cv2",)),
    "openvino": (_openvino, ("openvino",)),
    "qnn": (_qnn, ("onnxruntime_qnn",)),
    "tensorrt": (_tensorrt, ("tensorrt_rtx", "tensorrt")),
}


def installed_package(name: str) -> str | None:
    from importlib.util import find_spec

    # TensorRT itself is the one to ask, but only its sibling builds without a GPU.
    packages = TOOLCHAINS[name][1][:: -1 if _has_gpu() else 1]
    return next(filter(find_spec, packages), None)


def serve(name: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    load = functools.lru_cache(maxsize=1)(TOOLCHAINS[name][0])
    for line in sys.stdin:
        folder = line.rstrip("\n")
        try:
            with np.load(os.path.join(folder, "inputs.npz")) as inputs:
                feeds = dict(inputs)
            outputs = load(os.path.realpath(os.path.join(folder, "model.onnx")))(feeds)
            if outputs is not None:
                np.savez(os.path.join(folder, "outputs.npz"), *outputs)
            answer = "compiled" if outputs is None else "ran"
        except Exception as error:
            answer = f"rejected {' '.join(str(error).split())}"
        print(f"\nopcast: {answer}", flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
