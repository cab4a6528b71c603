"""Lets opcast measure tract, and shows how to write a runner for any other toolchain.

pip install tract
opcast probe --runner "python examples/tract_runner.py" -o tract.toml
opcast convert model.pt2 --target tract.toml
"""

import sys
from pathlib import Path

import numpy as np
import tract


def run(folder: Path) -> None:
    model = tract.onnx().load((folder / "model.onnx").resolve())
    with np.load(folder / "inputs.npz") as inputs:
        feeds = [inputs[model.input_name(index)] for index in range(model.input_count())]
    outputs = model.into_model().into_runnable().run(feeds)
    np.savez(folder / "outputs.npz", *(output.to_numpy() for output in outputs))


if __name__ == "__main__":
    for line in sys.stdin:
        try:
            run(Path(line.rstrip("\n")))
            print("opcast: ran", flush=True)
        except Exception as error:
            print("opcast: rejected", *str(error).split(), flush=True)
