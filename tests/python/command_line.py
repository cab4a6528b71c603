"""Runs the native command, which must be on PATH."""

import json
import shutil
import subprocess
from pathlib import Path

ARCHIVES = Path(__file__).parents[1] / "archives"
MANIFEST = json.loads((ARCHIVES / "manifest.json").read_text())
COMMAND = shutil.which("opcast")


def opcast_command(*words, status=0, **options):
    done = subprocess.run(
        [COMMAND, *map(str, words)], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == status, done.stderr
    return done


def json_of(*words, status=0):
    return json.loads(opcast_command(*words, "--json", status=status).stdout)


def sample(name):
    return ARCHIVES / f"torch-{name}"
