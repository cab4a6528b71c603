"""Checks `opcast export` on pretrained models and on the architectures of the sweep."""
