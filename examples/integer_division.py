"""Print what each backend answers to integer division: the same, and the same as PyTorch."""

from collections.abc import Callable

from rich.console import Console
from rich.table import Table

import evenflow as torch

DEVICES = ("cpu", "numpy")
FORMS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "a // b": lambda a, b: a // b,
    "a % b": lambda a, b: a % b,
    "div(a, b, trunc)": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "fmod(a, b)": lambda a, b: torch.fmod(a, b),
    "a / b": lambda a, b: a / b,
    "a // 0": lambda a, b: a // 0,
}
A, B = [-7, -7, 7, 7], [2, -2, 2, -2]


def answer(form: str, device: str) -> str:
    try:
        result = FORMS[form](torch.tensor(A, device=device), torch.tensor(B, device=device))
    except RuntimeError as error:
        return f"raises {error}"
    return f"{result.tolist()} {result.dtype.name}"


def main() -> None:
    table = Table("", *DEVICES, title=f"a = {A}, b = {B}")
    for form in FORMS:
        table.add_row(form, *(answer(form, device) for device in DEVICES))
    Console(markup=False, width=100).print(table)


if __name__ == "__main__":
    main()
