"""Exports a Hugging Face model as a folder. Only this package imports transformers."""
