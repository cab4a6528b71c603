"""Measures what a toolchain accepts and computes rightly, and writes that as a profile."""
