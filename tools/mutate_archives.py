"""Converts seeded mutations of the sample archives, and reports each that ends badly.

    python tools/mutate_archives.py build/opcast --count 10000

A mutation changes the inside of a record and zips it again with right checksums. It ends well in
exit status 0, 1 or 2, in time, with no sanitizer report and no internal error.
"""

from __future__ import annotations

import argparse
import collections
import io
import json
import random
import re
import resource
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ARCHIVES = Path(__file__).parents[1] / "tests" / "archives"
SECONDS = 10
ADDRESS_SPACE = 2 << 30
NUMBERS = [0, 1, -1, 2, 3, -2, 7, 64, 255, 10**5, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
ODDITIES: list[Any] = [None, True, "", "x", [], {}, 0.5, float("inf"), float("nan"), [[]], 2**64]
TOKEN = re.compile(rb"[A-Za-z_]\w*|-?\d+\.?\d*|\s+|.", re.DOTALL)
BAD_SIGNS = ("Sanitizer", "runtime error:", "internal error", "out of memory")

Records = dict[str, bytes]


def unzip(data: bytes) -> Records:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zip_up(records: Records, compression: int = zipfile.ZIP_STORED) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, data in records.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def mutate_bytes(data: bytes, rng: random.Random) -> bytes:
    at, other = rng.randint(0, len(data)), rng.randint(0, len(data))
    length = rng.choice([1, 1, 1, 2, 4, 16])
    return rng.choice(
        [
            data[:at] + rng.randbytes(length) + data[at + length :],
            data[:at] + bytes([rng.choice([0, 1, 2, 127, 255])]) + data[at + 1 :],
            data[:at] + data[other : other + length] + data[at:],
            data[:at] + data[at + length :],
            data[:at],
        ]
    )


def _places(value: Any, field: str = "") -> Iterator[tuple[Any, Any, str]]:
    """Each container, key and the name of the nearest field."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            name = key if isinstance(key, str) else field
            yield value, key, name
            yield from _places(value[key], name)


def mutate_json(data: bytes, rng: random.Random) -> bytes:
    """Mostly keeps the JSON's form, so that the change reaches the compiler."""
    root = json.loads(data)
    by_field = collections.defaultdict(list)
    for container, key, field in _places(root):
        by_field[field].append((container, key))
    meaningful = ["target", "arg", "inputs", "outputs", "nodes", "name", "sizes", "expr_str"]
    likely = [field for field in by_field if field in meaningful or field.startswith("as_")]
    fields = likely if likely and rng.random() < 0.7 else list(by_field)
    places = by_field[rng.choice(fields)]
    (container, key), (donor, donor_key) = rng.choice(places), rng.choice(places)
    value, roll = container[key], rng.random()
    if roll < 0.1:
        del container[key]
    elif roll < 0.2:
        container[key] = rng.choice(ODDITIES)
    elif roll < 0.8 and type(value) is int:
        container[key] = rng.choice([*NUMBERS, value + 1, value - 1])
    elif roll < 0.4 and isinstance(value, str):
        container[key] = mutate_source(value.encode(), rng).decode(errors="replace")
    elif roll < 0.5 and isinstance(value, list) and value:
        value.append(rng.choice(value))
    else:
        container[key] = json.loads(json.dumps(donor[donor_key]))
    return json.dumps(root).encode()


def mutate_source(data: bytes, rng: random.Random) -> bytes:
    tokens = TOKEN.findall(data)
    numbers = [i for i, token in enumerate(tokens) if token[-1:].isdigit() and token[0] != ord("_")]
    words = [i for i, token in enumerate(tokens) if token[:1].isalpha() or token[:1] == b"_"]
    calls = [i for i in words if tokens[max(i - 2, 0) : i] == [b"torch", b"."]]
    roll = rng.random()
    if roll < 0.35 and numbers:
        tokens[rng.choice(numbers)] = str(rng.choice(NUMBERS)).encode()
    elif roll < 0.75 and words:
        alike = calls if calls and roll < 0.55 else words
        tokens[rng.choice(alike)] = tokens[rng.choice(alike)]
    elif roll < 0.9 and data:
        lines = data.splitlines(keepends=True)
        at = rng.randrange(len(lines))
        lines[at : at + 1] = rng.choice([[], [lines[at], rng.choice(lines)]])
        return b"".join(lines)
    else:
        return mutate_bytes(data, rng)
    return b"".join(tokens)


def _interest(name: str, data: bytes) -> float:
    if name.endswith(".json") and data.startswith(b"{"):
        return 3 if name.endswith("_config.json") else 30
    if name.endswith(".py"):
        return 10 + len(data) / 100
    if "inputs" in name or name.endswith(".debug_pkl"):
        return 1
    return 6 if name.endswith(".pkl") or data.startswith(b"PK") else 0.1


def mutate_archive(data: bytes, rng: random.Random) -> bytes:
    records = unzip(data)
    [name] = rng.choices(list(records), [_interest(*record) for record in records.items()])
    record = records[name]
    if rng.random() < 0.01:
        del records[name]
    elif record.startswith(b"PK") and rng.random() < 0.9:
        records[name] = mutate_archive(record, rng)
    elif name.endswith(".json") and record.startswith(b"{") and rng.random() < 0.95:
        records[name] = mutate_json(record, rng)
    elif name.endswith(".py"):
        records[name] = mutate_source(record, rng)
    else:
        records[name] = mutate_bytes(record, rng)
    return zip_up(records)


def cap_address_space() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))


def try_seed(command: str, seed: int, folder: Path, *, cap_memory: bool = True) -> tuple[str, str]:
    """The outcome and, if it is a bad one, what happened."""
    rng = random.Random(seed)
    entry = rng.choice(json.loads((ARCHIVES / "manifest.json").read_text()))
    model = folder / "mutant.pt"
    model.write_bytes(mutate_archive((ARCHIVES / entry["file"]).read_bytes(), rng))
    words = [command, "convert", str(model), "--quiet", "--opset", rng.choice(["9", "13", "18"])]
    words += [f"--input={spec}" for spec in entry["inputs"]]
    try:
        done = subprocess.run(
            words,
            capture_output=True,
            timeout=SECONDS,
            preexec_fn=cap_address_space if cap_memory else None,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return "timeout", f"seed {seed}, {entry['file']}: no end after {SECONDS} s"
    message = done.stderr.decode(errors="replace")
    if done.returncode in (0, 1, 2) and not any(sign in message for sign in BAD_SIGNS):
        return f"status {done.returncode}", ""
    return "bad", f"seed {seed}, {entry['file']}: status {done.returncode}: {message[:2000]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the opcast executable")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--keep", type=Path, help="a folder for the archives that end badly")
    parser.add_argument("--sanitized", action="store_true", help="ASan cannot run under a cap")
    arguments = parser.parse_args()
    outcomes: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for seed in range(arguments.first, arguments.first + arguments.count):
            outcome, problem = try_seed(
                arguments.command, seed, folder, cap_memory=not arguments.sanitized
            )
            outcomes[outcome] += 1
            if problem:
                print(problem, flush=True)
            if problem and arguments.keep:
                arguments.keep.mkdir(parents=True, exist_ok=True)
                (arguments.keep / f"{seed}.pt").write_bytes((folder / "mutant.pt").read_bytes())
    print(dict(sorted(outcomes.items())))
    return int(outcomes["bad"] + outcomes["timeout"] > 0)


if __name__ == "__main__":
    sys.exit(main())
