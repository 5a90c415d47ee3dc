"""The mode that transformers enters to build attention masks with `vmap`."""

import contextlib

# PyTorch needs it to index with a batched scalar, which evenflow's `vmap` does anyway.
TransformGetItemToIndex = contextlib.nullcontext
