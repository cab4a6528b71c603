"""The parts of tools/probe_runtime.py."""
