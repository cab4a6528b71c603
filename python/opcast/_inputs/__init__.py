"""The nesting, names and dynamic axes of a model's arguments and results."""
