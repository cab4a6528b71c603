"""What the command runs for --calibration: DATA MODEL ANSWER progress|quiet BUNDLE (or "")."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from .._errors import Error
from .calibration import Calibration


def main(data: str, model: str, answer: str, verbosity: str, bundle: str) -> int:
    try:
        calibration = Calibration(data, shows_progress=verbosity == "progress")
        if bundle:
            calibration.pass_through(bundle)
        Path(answer).write_bytes(calibration(os.fsencode(model)))
    except Error as error:
        Path(answer).write_bytes(os.fsencode(str(error)))
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
