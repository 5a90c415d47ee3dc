"""CUDA's streams, events and graphs. evenflow has one queue for each device."""

import evenflow as _evenflow
from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "CUDAGraph Event Stream StreamContext current_stream graph stream")

default_generators = (_evenflow.default_generator,) * _evenflow.cuda.device_count()  # all devices share one
