"""Holds exports to a real toolchain. Run `python -m tools.vendors --help`."""
