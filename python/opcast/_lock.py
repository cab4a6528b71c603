"""Lets one thread capture at a time."""

import threading

# PyTorch's tracers patch classes and keep their state in globals.
CAPTURE_LOCK = threading.RLock()
