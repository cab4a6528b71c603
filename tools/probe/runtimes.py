"""The runtimes that can be probed. Each is imported only when it is asked for."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx_schemas import Version, dtypes_of, principal_parameter

from probe.models import Feeds
from probe.samples import Array


@dataclass(frozen=True)
class Runtime:
    version: str
    run: Callable[[onnx.ModelProto, Feeds], list[Array]]
    # The type strings that it has kernels for, if it says: for operators that have no sample.
    registered: Callable[[Version], list[str]] | None = None
    # Not probed, and so never listed.
    ignored_dtypes: tuple[str, ...] = ()


# Runtimes that choose their own precision pass any trial on bfloat16 without ever rounding to it.
_UNCOMMON = ("uint16", "uint32", "uint64", "bfloat16")


def _serves(kernel_range: tuple[int, int], version: int) -> bool:
    """A kernel whose range has no end serves only the operator version that it starts at."""
    first, last = kernel_range
    return version == first or first < version <= last < 2**31 - 1


def _onnxruntime() -> Runtime:
    import onnxruntime
    from onnxruntime.capi._pybind_state import get_all_opkernel_def

    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    kernels = [
        k for k in get_all_opkernel_def() if k.provider == "CPUExecutionProvider" and not k.domain
    ]

    def run(model: onnx.ModelProto, feeds: Feeds) -> list[Array]:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        return list(session.run(None, feeds))

    def registered(version: Version) -> list[str]:
        schema = version.schema
        variable = principal_parameter(schema).type_str
        types = [
            name
            for kernel in kernels
            if kernel.op_name == schema.name and _serves(kernel.version_range, schema.since_version)
            for name in kernel.type_constraints.get(variable, [])
        ]
        return list(dtypes_of(re.findall(r"tensor\(\w+\)", " ".join(types))))

    return Runtime(onnxruntime.__version__, run, registered)


def _openvino() -> Runtime:
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}

    def run(model: onnx.ModelProto, feeds: Feeds) -> list[Array]:
        compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
        return list(compiled(feeds).to_tuple())

    return Runtime(openvino.__version__.split("-")[0], run, ignored_dtypes=_UNCOMMON)


def _opencv() -> Runtime:
    import cv2

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    cv2.setNumThreads(1)

    def run(model: onnx.ModelProto, feeds: Feeds) -> list[Array]:
        net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
        for name, value in feeds.items():
            net.setInput(value, name)
        return list(net.forward([output.name for output in model.graph.output]))

    return Runtime(cv2.__version__, run, ignored_dtypes=_UNCOMMON)


RUNTIMES = {"onnxruntime": _onnxruntime, "openvino": _openvino, "opencv": _opencv}
