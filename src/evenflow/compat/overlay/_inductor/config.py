"""Settings that programs assign. Nothing reads them."""

import types

triton = types.SimpleNamespace()
