"""CUDA's graphs and generators."""

import evenflow as _evenflow
from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "CUDAGraph graph")

default_generators = (_evenflow.default_generator,) * _evenflow.cuda.device_count()  # all devices share one
