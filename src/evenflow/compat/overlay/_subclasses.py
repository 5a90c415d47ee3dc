"""The tensors that PyTorch's compiler traces with."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "FakeTensor FakeTensorMode")
