"""The messages that pass between the sweep and a target, one JSON object a line. docs/parity.md describes them."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

# An operand's name, an integer, or an op's name and its arguments. The second argument of "cast" is a dtype's name.
Expression: TypeAlias = "str | int | tuple[Expression, ...]"


class ParityError(Exception):
    """The comparison cannot be made."""


def printable(text: str) -> str:
    """Text from a target, without the control characters that a terminal would act on."""
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split())[:200])


@dataclass(frozen=True)
class Value:
    """A tensor or, if `shape` is None, a scalar of the target's own language, whose dtype is "int" or "float"."""

    dtype: str
    shape: tuple[int, ...] | None
    data: tuple[float, ...]

    def encoded(self) -> dict[str, object]:
        data = [number if math.isfinite(number) else str(number) for number in self.data]
        return {"dtype": self.dtype, "shape": self.shape, "data": data}

    def literal(self) -> str:
        numbers = [repr(number) if math.isfinite(number) else f'float("{number}")' for number in self.data]
        return f"[{', '.join(numbers)}]" if self.shape else numbers[0]

    def __str__(self) -> str:
        shape = f" of shape {list(self.shape)}" if self.shape and len(self.shape) > 1 else ""
        return f"{list(self.data) if self.shape else self.data[0]}, {self.dtype}{shape}"


@dataclass(frozen=True)
class Refusal:
    error: str
    message: str

    def __str__(self) -> str:
        return f"{self.error}: {self.message}"


@dataclass(frozen=True)
class Crash:
    ending: str
    last_words: str

    def __str__(self) -> str:
        last_words = f", after writing: {self.last_words}" if self.last_words else ""
        return f"no answer: the process {self.ending}{last_words}"


Answer: TypeAlias = Value | Refusal | Crash


def decoded(message: Mapping[str, Any]) -> Value | Refusal | None:
    """The answer in a target's message; None where the target cannot express the request."""
    if "unsupported" in message:
        return None
    if "error" in message:
        return Refusal(one_line(message["error"]), one_line(message.get("message", "")))
    shape = tuple(map(int, message["shape"]))
    data = tuple(number if isinstance(number, int) else float(number) for number in message["data"])
    if len(data) != math.prod(shape):
        raise ValueError(f"{len(data)} elements do not fill the shape {list(shape)}")
    return Value(one_line(message["dtype"]), shape, data)


@dataclass(frozen=True)
class Request:
    """Compute an expression, or the gradient of its sum for one operand. An op whose name ends in _ is in place."""

    expression: Expression
    operands: Mapping[str, Value]
    gradient: str | None = None

    def encoded(self, code: str) -> str:
        operands = {name: value.encoded() for name, value in self.operands.items()}
        message = {"expression": self.expression, "operands": operands, "gradient": self.gradient, "code": code}
        return json.dumps(message)


@dataclass(frozen=True)
class Dialect:
    """A target's greeting: its dtypes and ops, and the code that writes each."""

    name: str
    version: str
    dtypes: Mapping[str, str]
    ops: Mapping[str, str]
    setup: str = ""
    tensor: str = "tensor({data}, {dtype})"
    gradient: str = ""
    show: str = "print(result)"

    @classmethod
    def of(cls, greeting: Mapping[str, Any]) -> Dialect:
        if greeting["protocol"] != 1:
            raise ValueError("the only protocol is 1")
        dtypes, ops = ({key: printable(text) for key, text in greeting[table].items()} for table in ("dtypes", "ops"))
        texts = {key: printable(greeting[key]) for key in ("setup", "tensor", "gradient", "show") if key in greeting}
        return cls(one_line(greeting["name"]), one_line(greeting.get("version", "")), dtypes, ops, **texts)

    def can_write(self, request: Request) -> bool:
        needs = [*_names(request.expression), *(v.dtype for v in request.operands.values() if v.shape is not None)]
        has_names = all(name in self.ops or name in self.dtypes or name in request.operands for name in needs)
        return has_names and bool(self.gradient or not request.gradient)

    def code(self, request: Request) -> str:
        """Statements that leave the answer in `result`."""
        lines = [f"{name} = {self._made(value)}" for name, value in request.operands.items()]
        written = self.written(request.expression)
        if request.gradient:
            lines.append(_filled(self.gradient, operand=request.gradient, expression=written))
        elif isinstance(request.expression, tuple) and str(request.expression[0]).endswith("_"):
            lines += [written, "result = a"]
        else:
            lines.append(f"result = {written}")
        return "\n".join(lines)

    def program(self, request: Request) -> str:
        """The statements of `code` as a whole program, ready to paste."""
        return "\n".join([self.setup.strip(), self.code(request), self.show]).strip()

    def written(self, expression: Expression) -> str:
        if not isinstance(expression, tuple):
            return self.dtypes.get(str(expression), str(expression))
        op, *arguments = expression
        return _filled(self.ops[str(op)], **dict(zip("xy", map(self._argument, arguments), strict=False)))

    def _argument(self, expression: Expression) -> str:
        is_atom = not isinstance(expression, tuple) or self.ops[str(expression[0])].endswith(")")
        return self.written(expression) if is_atom else f"({self.written(expression)})"

    def _made(self, value: Value) -> str:
        if value.shape is None:
            return value.literal()
        return _filled(self.tensor, data=value.literal(), dtype=self.dtypes[value.dtype])


def _names(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, tuple):
        for part in expression:
            yield from _names(part)


def _filled(template: str, **fields: str) -> str:
    """The template with its fields filled in. Unlike `str.format`, this leaves any other braces as they are."""
    for name, text in fields.items():
        template = template.replace(f"{{{name}}}", text)
    return template
