"""Calls a toolchain in a process of its own, by the protocol of docs/probing.md.

So a toolchain that crashes or hangs costs one model, and not the caller.
"""

from __future__ import annotations

import contextlib
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import RunError, UsageError, first_line
from . import toolchains

_ANSWER = b"opcast: "
_LONGEST_LINE = 1 << 16
_DISTRIBUTIONS = {
    "onnxruntime-cuda": "onnxruntime-gpu",
    "opencv": "opencv-python-headless",
    "qnn": "onnxruntime-qnn",
    "tensorrt": "tensorrt-rtx",
}


def builtin_command(name: str) -> list[str]:
    """The command of the runner for one of `toolchains.TOOLCHAINS`."""
    if name not in toolchains.TOOLCHAINS:
        raise UsageError(f"there is no runtime '{name}', only {', '.join(toolchains.TOOLCHAINS)}")
    if toolchains.installed_package(name) is None:
        raise UsageError(f"{name} is not installed: pip install {_DISTRIBUTIONS.get(name, name)}")
    return [sys.executable, toolchains.__file__, name]


def split_command(text: str) -> list[str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"--runner is not a command: {error}") from error
    if not words:
        raise UsageError("--runner is empty")
    return words


def _save_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """`np.savez` would take an input called "file" for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array, order="C"), allow_pickle=False)


class Runner:
    """Starts `command` when it is first needed, and again whenever it has ended."""

    def __init__(self, command: Sequence[str], name: str = "the runner", patience: float = 600):
        self.name = name
        self._command, self._patience = list(command), patience
        self._process: subprocess.Popen[bytes] | None = None
        self._unread = b""
        self._last_words: deque[bytes] = deque(maxlen=3)

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *unused: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the runner, and whatever it has started."""
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(OSError), process:
                pass

    def run(self, model: str | bytes, feeds: Mapping[str, Any]) -> list[Any] | None:
        """The outputs, or None if the toolchain only compiles. Raises RunError if it fails."""
        folder = Path(tempfile.mkdtemp(prefix="opcast-"))
        try:
            if isinstance(model, bytes):
                (folder / "model.onnx").write_bytes(model)
            else:
                (folder / "model.onnx").symlink_to(os.path.abspath(model))
            _save_arrays(folder / "inputs.npz", feeds)
            word, _, reason = self._ask(folder).partition(" ")
            if word == "rejected":
                raise RunError(f"{self.name} rejects the model: {reason}")
            if word not in ("ran", "compiled"):
                raise UsageError(f"{self.name} answered '{word}', not ran, compiled or rejected")
            return self._outputs(folder) if word == "ran" else None
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _outputs(self, folder: Path) -> list[Any]:
        try:
            with np.load(folder / "outputs.npz", allow_pickle=False) as file:
                return [file[key] for key in file.files]
        except Exception as error:
            raise RunError(f"{self.name} left no usable outputs: {first_line(error)}") from error

    def _start(self) -> subprocess.Popen[bytes]:
        self._unread = b""
        try:
            return subprocess.Popen(
                self._command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
                start_new_session=True,
            )
        except OSError as error:
            raise UsageError(f"cannot start {self._command[0]}: {error.strerror}") from error

    def _ask(self, folder: Path) -> str:
        is_fresh = self._process is None
        process = self._process = self._process or self._start()
        assert process.stdin is not None
        self._last_words.clear()
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(os.fsencode(folder) + b"\n")
        try:
            answer = self._read_answer(process)
        except TimeoutError:
            self.close()
            raise RunError(f"{self.name} gave no answer in {self._patience:g} s") from None
        if answer is not None:
            return answer
        self.close()
        if not is_fresh:
            # It may be a runner for one model at a time, or have been damaged by an earlier one.
            return self._ask(folder)
        said = b" ".join(self._last_words).decode(errors="replace")
        raise RunError(f"{self.name} ended without an answer{': ' if said else ''}{said}")

    def _read_answer(self, process: subprocess.Popen[bytes]) -> str | None:
        """None if the runner ends first."""
        assert process.stdout is not None
        deadline = time.monotonic() + self._patience
        while True:
            *lines, rest = self._unread.split(b"\n")
            self._unread = rest[:_LONGEST_LINE]
            for line in filter(bytes.strip, lines):
                if line.startswith(_ANSWER):
                    return line.removeprefix(_ANSWER).decode(errors="replace").strip()
                self._last_words.append(line.strip()[:300])
            left = deadline - time.monotonic()
            if left <= 0 or not select.select([process.stdout], [], [], left)[0]:
                raise TimeoutError
            chunk = os.read(process.stdout.fileno(), _LONGEST_LINE)
            if not chunk and not self._unread:
                return None
            self._unread += chunk or b"\n"
