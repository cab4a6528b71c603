"""Writes the programs. Each is source text that runs both as Python and as TorchScript."""

import dataclasses
import random
from collections.abc import Callable
from typing import Any

import torch

Shape = tuple[int, ...]
# The first shape is the example. The others have sizes of 1, and sizes that are equal.
FAMILIES: list[tuple[dict[int, str], list[Shape]]] = [
    ({0: "n"}, [(5, 4), (1, 4), (2, 4), (4, 4)]),
    ({0: "n", 1: "m"}, [(5, 7), (1, 3), (3, 1), (3, 3), (2, 4)]),
    ({0: "n"}, [(5, 3, 4), (1, 3, 4), (2, 3, 4), (3, 3, 4)]),
    ({0: "n", 2: "m"}, [(5, 2, 7), (1, 2, 3), (3, 2, 1), (2, 2, 2), (1, 2, 1)]),
    ({0: "n"}, [(5, 2, 3, 4), (1, 2, 3, 4), (2, 2, 3, 4)]),
]
LARGEST = 2000

# {t} is a tensor, {a} and {b} are axes of it, {order} a permutation and {k} a small number.
VIEWS = [
    *("{t}[1:]", "{t}[:1]", "{t}[:-1]", "{t}[..., ::2]", "{t}[..., 1:3]", "{t}[0]", "{t}[..., -1]"),
    *("{t}.narrow({a}, 0, 1)", "{t}.select({a}, 0)", "{t}[:1].squeeze(0)", "{t}.unsqueeze({a})"),
    *("{t}.t()", "{t}.transpose({a}, {b})", "{t}.permute({order})", "{t}.movedim({a}, {b})"),
    *("{t}.mT", "{t}.diagonal(0, {a}, {b})", "{t}.detach()", "{t}.view(-1)", "{t}.view_as({t})"),
    *("{t}.unflatten(-1, [2, 2])", "{t}.split([1, {t}.size({a}) - 1], {a})[1]"),
    *("{t}.unfold({a}, 2, 1)", "{t}.unfold({a}, 2, 2)", "{t}.unfold({a}, 1, 1)"),
    *("{t}.unsqueeze(0).expand([3] + list({t}.shape))", "{t}[:1].expand_as({t})"),
    *("torch.broadcast_tensors({t}[:1], {t})[{zero_or_one}]", "torch.atleast_3d({t})"),
    *("torch.empty(0).set_({t})", "{t}.unsafe_chunk(1, {a})[0]", "{t}.tensor_split(2, {a})[0]"),
]
VIEWS_OR_COPIES = [
    *("{t}.contiguous()", "{t}.transpose({a}, {b}).contiguous()", "{t}.reshape(-1)"),
    *("{t}.flatten()", "{t}.flatten({a})", "{t}.flatten(0, {a})", "{t}.ravel()"),
    *("{t}.reshape({t}.size(0), -1)", "{t}.reshape(-1, {t}.size({a}))"),
    *("{t}.transpose({a}, {b}).reshape({t}.shape)", "{t}.permute({order}).flatten({a})"),
    *("{t}.to(torch.float32)", "{t}.to(torch.float64)", "{t}.type_as(x)"),
    *("torch.dropout({t}, 0.5, False)", "{t}.contiguous(memory_format=torch.channels_last)"),
]
COPIES = [
    *("{t}.clone()", "{t} * {k}", "{t}.abs()", "{t} + {u}", "{t}.flip([{a}])", "{t}.cumsum({a})"),
    *("torch.cat([{t}, {t}], {a})", "torch.zeros_like({t})", "{t}.sum({a})"),
]
# These give the same result however often, and in whatever order, an element is written.
FILLS = ["{t}.fill_({k})", "{t}.zero_()", "{t}.masked_fill_({t} > 0, {k})", "{t}[0] = {k}.0"]
UPDATES = [
    *("{t}.add_({k})", "{t}.mul_({k})", "{t} -= {k}", "{t}.neg_()", "{t}.clamp_(-{k}, {k})"),
    *("{t}.copy_({t}.flip([{a}]) + 1)", "{t}.add_({u}.clone())", "{t}[..., -1] += {k}"),
    "{t}.index_fill_({a}, torch.zeros(1, dtype=torch.int64), {k})",
]
RESHAPES_IN_PLACE = ["{t}.t_()", "{t}.transpose_({a}, {b})", "{t}.unsqueeze_({a})"]
# A script can also decide at run time whether, or how often, it writes.
SCRIPTED_HEADS = ["if bool(x.sum() > 0):", "for _ in range(x.size(0)):"]


@dataclasses.dataclass(frozen=True)
class Program:
    source: str
    scripted: bool
    axes: dict[int, str]
    shapes: list[Shape]

    def function(self) -> Callable[[torch.Tensor], tuple[torch.Tensor, ...]]:
        names: dict[str, Any] = {"torch": torch}
        exec(self.source, names)
        function: Callable[[torch.Tensor], tuple[torch.Tensor, ...]] = names["program"]
        return function


def input_of(shape: Shape, seed: int) -> torch.Tensor:
    """Small whole numbers, which add and multiply exactly."""
    return torch.randint(-9, 10, shape, generator=torch.Generator().manual_seed(seed)).float()


def _repeats_an_element(tensor: torch.Tensor) -> bool:
    places = torch.arange(tensor.untyped_storage().nbytes())
    return len(places.as_strided(tensor.shape, tensor.stride()).unique()) < tensor.numel()


class _Draft:
    """A program so far, which is known to run at each of its shapes."""

    def __init__(self, shapes: list[Shape]) -> None:
        self.shapes = shapes
        self.lines = ["t0 = x * 2"]
        self.runs = self._run(self.lines)

    def _run(self, lines: list[str]) -> list[dict[str, Any]]:
        code = compile("\n".join(lines), "<program>", "exec")
        runs: list[dict[str, Any]] = [{"x": input_of(shape, 0)} for shape in self.shapes]
        for names in runs:
            exec(code, {"torch": torch}, names)
        return runs

    def tensors(self) -> list[str]:
        return [name for name in self.runs[0] if name.startswith("t")]

    def try_adding(self, line: str) -> None:
        try:
            runs = self._run([*self.lines, line])
        except (RuntimeError, IndexError, ValueError):
            return
        sizes = [run[name].numel() for run in runs for name in run if name != "_"]
        if all(0 < size < LARGEST for size in sizes):
            self.lines.append(line)
            self.runs = runs


def _propose(draft: _Draft, choose: random.Random, scripted: bool) -> str:
    names = draft.tensors()
    name = choose.choice([*names, names[-1], names[-1]])
    rank = draft.runs[0][name].dim()
    kind = choose.choices(
        [VIEWS, VIEWS_OR_COPIES, COPIES, FILLS, UPDATES, RESHAPES_IN_PLACE], [7, 6, 2, 3, 5, 1]
    )[0]
    if kind is UPDATES and any(_repeats_an_element(run[name]) for run in draft.runs):
        kind = FILLS  # PyTorch refuses these, or leaves their result open.
    text = choose.choice(kind).format(
        t=name,
        u=choose.choice(names),
        a=choose.randrange(max(rank, 1)),
        b=choose.randrange(max(rank, 1)),
        order=choose.sample(range(rank), rank),
        k=choose.randrange(2, 6),
        zero_or_one=choose.randrange(2),
    )
    if kind in (VIEWS, VIEWS_OR_COPIES, COPIES):
        return f"t{len(names)} = {text}"
    if scripted and kind is not RESHAPES_IN_PLACE and "=" not in text and choose.random() < 0.2:
        return f"{choose.choice(SCRIPTED_HEADS)}\n    {text}"
    return text


def generate(seed: int) -> Program:
    """Seeds take turns at being eager or scripted, and static or dynamic."""
    choose = random.Random(seed)
    scripted, dynamic = bool(seed & 1), bool(seed & 2)
    axes, shapes = choose.choice(FAMILIES)
    draft = _Draft(shapes if dynamic else [choose.choice(shapes)])
    length = choose.randrange(5, 12)
    for _ in range(10 * length):
        if len(draft.lines) < length:
            draft.try_adding(_propose(draft, choose, scripted))
    body = "\n".join([*draft.lines, f"return ({', '.join(draft.tensors())},)"])
    source = "def program(x):\n" + "".join(f"    {line}\n" for line in body.splitlines())
    return Program(source, scripted, axes if dynamic else {}, draft.shapes)
