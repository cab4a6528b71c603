"""The reference models in small configurations. benchmarks/full_size.py runs the real ones."""

import pytest
from harness import check, shape_of

from benchmarks import reference_models


@pytest.mark.parametrize("name", reference_models.NAMES)
def test_matches_eager_at_several_sizes_without_notes(name):
    reference = reference_models.build(name, small=True)
    program = check(reference.model, reference.inputs, dynamic_shapes=reference.dynamic_shapes)
    graph = program.model_proto.graph
    for port, axes in zip(graph.input, reference.dynamic_shapes, strict=True):
        assert {axis: shape_of(port)[axis] for axis in axes} == axes
    assert shape_of(graph.output[0])[0] == "batch"
