"""The older name of `ao.quantization`."""

from evenflow.ao.quantization import (
    default_dynamic_qconfig as default_dynamic_qconfig,
    per_channel_dynamic_qconfig as per_channel_dynamic_qconfig,
    quantize_dynamic as quantize_dynamic,
)
from evenflow.core.namespaces import serve_lazily as _serve_lazily

_serve_lazily(__name__)
