"""Writes data/torch/schemas.txt: the signature of each operator that PyTorch registers.

A saved model leaves out default arguments and, in TorchScript, overload names. The native reader
has no PyTorch to ask, so it carries this table.
"""

import importlib
import re
from pathlib import Path

import torch
import torch.ao.quantization.fx._decomposed
import torch.onnx.ops
import torchvision  # noqa: F401  (importing it registers its operators)

TABLE = Path(__file__).parent.parent / "data" / "torch" / "schemas.txt"
NAMESPACES = {
    "aten",
    "onnx",
    "onnx_symbolic",
    "prims",
    "quantized",
    "quantized_decomposed",
    "torchvision",
}
TORCHAO = {f"torchao::{verb}_affine" for verb in ("choose_qparams", "dequantize", "quantize")}
NEVER_IN_A_MODEL = re.compile(r"_backward|::_foreach_|::_fused_(adam|sgd|adagrad)|::_test_")


def table_text() -> str:
    """One schema a line, sorted by name, with each name's overloads in TorchScript's order."""
    names = {schema.name for schema in torch._C._jit_get_all_schemas()}
    # Only now, since it registers many operators of PyTorch's compiler too.
    importlib.import_module("torchao.quantization")
    return "".join(
        f"{schema}\n"
        for name in sorted(names | TORCHAO)
        if name.partition("::")[0] in NAMESPACES or name in TORCHAO
        if not NEVER_IN_A_MODEL.search(name)
        for schema in torch._C._jit_get_schemas_for_operator(name)
        if schema.overload_name != "hacked_twin"
        and not schema.overload_name.endswith("_hacked_twin")
    )


if __name__ == "__main__":
    TABLE.write_text(table_text())
