"""Exporting to ONNX, which never happens here."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "export")


def is_in_onnx_export() -> bool:
    """Always False."""
    return False


def register_custom_op_symbolic(symbolic_name: str, symbolic_fn: object, opset_version: int) -> None:
    """Accept a rule for exporting an op. Nothing is exported, so the rule is not kept."""
