"""What `verbose`, `report`, `profile` and `dump_exported_program` ask for."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from pathlib import Path
from types import TracebackType

import torch

from .._errors import WriteError
from .._run.program import Program, warn


class Artifacts:
    """Follows one export. The report is written whether or not the export succeeds."""

    def __init__(
        self, folder: str | os.PathLike[str], *, verbose: bool, report: bool, profile: bool
    ) -> None:
        self.program: Program | None = None
        self.verification: object = None
        self._folder = Path(folder)
        self._verbose, self._report, self._profile = verbose, report, profile
        self._steps: list[tuple[str, float]] = []

    def __enter__(self) -> Artifacts:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self.program and not error:
            self._say(repr(self.program))
            if self.verification:
                self._say(str(self.verification))
        if self._report or self._profile:
            path = self._new_file(".md")
            path.write_text(self._text(error), encoding="utf-8")
            print(f"opcast: the report is in {path}", file=sys.stderr)

    def step(self, name: str) -> None:
        self._steps.append((name, time.perf_counter()))
        self._say(name)

    def dump(self, program: torch.export.ExportedProgram | None) -> None:
        if program is None:
            warn("`dump_exported_program` has no effect: torch.export did not capture the model")
        else:
            torch.export.save(program, self._new_file(".pt2"))

    def _say(self, text: str) -> None:
        if self._verbose:
            print(f"opcast: {text}", file=sys.stderr)

    def _new_file(self, suffix: str) -> Path:
        prefix = time.strftime("opcast_export_%Y-%m-%d_%H-%M-%S_")
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            descriptor, path = tempfile.mkstemp(suffix, prefix, self._folder)
        except OSError as error:
            raise WriteError(f"cannot write to artifacts_dir: {error}") from error
        os.close(descriptor)
        return Path(path)

    def _text(self, error: BaseException | None) -> str:
        ends = [start for _, start in self._steps[1:]] + [time.perf_counter()]
        times = [
            f"{name}: {end - at:.3f} s" for (name, at), end in zip(self._steps, ends, strict=False)
        ]
        sections: dict[str, object] = {"Error": error, "Time": "\n".join(times)}
        if self.program and self._report:
            sections |= {
                "Model": repr(self.program),
                "Notes": "\n".join(map(str, self.program.notes)),
                "Verification": self.verification,
                "Captured graph": self.program.exported_program,
            }
        body = [f"## {title}\n\n```\n{text}\n```\n" for title, text in sections.items() if text]
        return "\n".join([f"# The export {'failed' if error else 'succeeded'}\n", *body])
