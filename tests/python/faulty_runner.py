"""A toolchain with known faults: onnxruntime, but for what the arguments name.

Each is FAULT:OP, where FAULT is reject, wrong, crash or hang, or else `compile` or `count:FILE`.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

FAULTS = dict(argument.partition(":")[::2] for argument in sys.argv[1:])


def answer(folder):
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    ops = [node.op_type for node in model.graph.node]
    if "count" in FAULTS:
        with open(FAULTS["count"], "a") as file:
            print(*ops, file=file)
    if FAULTS.get("reject") in ops:
        return "rejected no such layer"
    if FAULTS.get("crash") in ops:
        os._exit(3)
    if FAULTS.get("hang") in ops:
        time.sleep(600)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession((folder / "model.onnx").resolve(), options)
    if "compile" in FAULTS:
        return "compiled"
    outputs = session.run(None, dict(np.load(folder / "inputs.npz")))
    # "A+B" is wrong only where B follows A, as if an optimiser had merged them.
    if f"+{FAULTS.get('wrong')}+" in f"+{'+'.join(ops)}+":
        outputs[0] = outputs[0] + outputs[0].dtype.type(1)
    np.savez(folder / "outputs.npz", *outputs)
    return "ran"


for line in sys.stdin:
    print("a line of the toolchain's own log")
    try:
        print("opcast:", answer(Path(line.rstrip("\n"))), flush=True)
    except Exception as error:
        print("opcast: rejected", *str(error).split(), flush=True)
