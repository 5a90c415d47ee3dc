"""Images large enough to be pooled a slice at a time."""

import pytest
from harness import agree


@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
@pytest.mark.parametrize("name", ["avg_pool2d", "max_pool2d_with_indices"])
def test_slices_join_up(name, layout):
    def program(library):
        library.manual_seed(0)
        images = library.rand(3, 11, 180, 180).contiguous(memory_format=getattr(library, layout))
        return getattr(library.nn.functional, name)(images, 3, 2, 1)

    agree(program)
