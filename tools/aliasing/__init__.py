"""Random programs of views and in-place writes, exported and compared with eager PyTorch."""
