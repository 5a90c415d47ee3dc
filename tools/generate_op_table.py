"""Write docs/ops.md from the op declarations.

usage: python tools/generate_op_table.py
"""

from collections import defaultdict
from pathlib import Path

from evenflow import operators
from evenflow.core import dtypes
from evenflow.engine.dispatch.registry import DECLARATIONS, Form

PAGE = Path(__file__).parents[1] / "docs/ops.md"
INTRODUCTION = """# Ops

`make generate` writes this page from the op declarations. Each op exists for each of its dtypes on every backend.

- **Forms**: `f` is `evenflow.name`, `m` a `Tensor` method or property, `m_` the in-place method, and `F`, `special`,
  `linalg` and `fft` are `nn.functional` and the namespaces of those names.
- **Dtypes** are those of the first tensor, or for a pointwise op of its promoted operands. *integers* are uint8, int8,
  int16, int32 and int64; *floats* are float16, bfloat16, float32 and float64; *standard* is those and bool.
  *unsigned* are uint16, uint32 and uint64, and *real* is all but the complex dtypes. An argument can narrow them as it
  does in PyTorch: `div` refuses bool with a rounding mode.
- *all* promises the standard dtypes. With any other, an op that must order complex numbers or reduce float8 raises
  `NotImplementedError`.
- An op marked † computes on the host: tensors on a GPU are copied there and back.
"""
FORMS = {
    Form.FUNCTION: "f",
    Form.METHOD | Form.PROPERTY: "m",
    Form.IN_PLACE: "m_",
    Form.FUNCTIONAL: "F",
    Form.SPECIAL: "special",
    Form.LINALG: "linalg",
    Form.FFT: "fft",
}


GROUPS = {
    "all": dtypes.ALL,
    "real": dtypes.REAL,
    "standard": dtypes.STANDARD,
    "integers": dtypes.INTEGERS,
    "floats": dtypes.FLOATS,
    "complex": dtypes.COMPLEX,
    "unsigned": dtypes.WIDE_UNSIGNED,
    "float8": dtypes.FLOAT8,
}


def described(accepts):
    left, words = set(accepts), []
    for name, group in GROUPS.items():
        if left >= set(group):
            left -= set(group)
            words.append(name)
    return ", ".join([dtype.name for dtype in dtypes.ALL if dtype in left] + words)


def page():
    operators.load_all()
    families = defaultdict(lambda: defaultdict(list))
    for declaration in DECLARATIONS.values():
        if not declaration.name.startswith("_"):
            family = ": ".join(declaration.source.__module__.split(".")[2:]).replace("_", " ")
            forms = " ".join(label for form, label in FORMS.items() if form & declaration.forms)
            names = [f"`{name}`{'†' * declaration.on_host}" for name in (declaration.name, *declaration.aliases)]
            families[family][described(declaration.accepts), forms] += names
    rows = [
        f"| {family} | {' '.join(sorted(names, key=lambda name: name.split('`')))} | {forms} | {accepts} |"
        for family, groups in sorted(families.items())
        for (accepts, forms), names in sorted(groups.items())
    ]
    return "\n".join([INTRODUCTION, "| Family | Ops | Forms | Dtypes |", "|---|---|---|---|", *rows, ""])


if __name__ == "__main__":
    PAGE.write_text(page())
