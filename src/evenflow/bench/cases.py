"""What is timed, by suite."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from evenflow.bench import everyday, inference, models, serving
from evenflow.bench.case import Case, Function, Step
from evenflow.bench.models import Library
from evenflow.core.shapes import Shape

LARGE, SMALL = (1 << 22,), (16,)


def _operands(dtype: str, *shapes: Shape) -> list[Any]:
    """Random operands. The first of an integer dtype spans its range, and the others are small and never zero."""
    generator = np.random.default_rng(0)
    if dtype.startswith("float"):
        return [generator.standard_normal(shape).astype(dtype) for shape in shapes]
    first = generator.integers(-np.iinfo(dtype).max, np.iinfo(dtype).max, shapes[0])
    others = [generator.integers(1, 1000, shape) * generator.choice([-1, 1], shape) for shape in shapes[1:]]
    return [each.astype(dtype) for each in (first, *others)]


def _op(label: str, dtype: str, shapes: list[Shape], function: Function, in_numpy: Function | None = None) -> Case:
    def prepare(torch: Library, device: str, channels_last: bool) -> Step:
        return functools.partial(function, *(torch.tensor(each).to(device) for each in _operands(dtype, *shapes)))

    def prepare_numpy() -> Step:
        return functools.partial(in_numpy or function, *_operands(dtype, *shapes))

    return Case(f"{dtype} {label}", shapes[0], prepare, in_numpy=prepare_numpy, shares_process=True)


def _ops() -> Iterator[Case]:
    for dtype in ("int32", "int64"):
        yield _op("a // b", dtype, [LARGE] * 2, operator.floordiv)
        yield _op("a % b", dtype, [LARGE] * 2, operator.mod)
        yield _op("fmod(a, b)", dtype, [LARGE] * 2, lambda a, b: a.fmod(b), np.fmod)
        yield _op("trunc(a / b)", dtype, [LARGE] * 2, lambda a, b: a.div(b, rounding_mode="trunc"), _numpy_trunc_divide)
        yield _op("a // 7", dtype, [LARGE], lambda a: a // 7)
    for dtype in ("int32", "int64", "float32"):
        yield _op("a > 3", dtype, [LARGE], lambda a: a > 3)
        yield _op("a + b", dtype, [LARGE] * 2, operator.add)
        yield _op("abs(a)", dtype, [LARGE], abs)
        yield _op("a.sum()", dtype, [LARGE], lambda a: a.sum())
        yield _op("a.cumsum(0)", dtype, [LARGE], lambda a: a.cumsum(0))
    for dtype in ("int64", "float32"):
        yield _op("a > 3", dtype, [SMALL], lambda a: a > 3)
        yield _op("2 * a", dtype, [SMALL], lambda a: 2 * a)
        yield _op("a // 2", dtype, [SMALL], lambda a: a // 2)
    yield _op("a + b", "float32", [SMALL] * 2, operator.add)
    yield _op("a.sum()", "float32", [SMALL], lambda a: a.sum())
    yield _op("a[2:9]", "float32", [SMALL], lambda a: a[2:9])
    yield _op("a.view(4, 4)", "float32", [SMALL], lambda a: a.view(4, 4), lambda a: a.reshape(4, 4))
    yield _op("a.sum(0)", "float32", [(2048, 2048)], lambda a: a.sum(0))
    yield _op("a + b.T", "float32", [(2000, 2000)] * 2, lambda a, b: a + b.T)
    for dtype, size in (("float32", 1024), ("float64", 1024), ("int32", 256)):
        yield _op("a @ b", dtype, [(size, size)] * 2, operator.matmul)
    yield _op("a.T @ b.T", "float32", [(1024, 1024)] * 2, lambda a, b: a.T @ b.T)
    yield _op("a @ b, batched", "float32", [(256, 64, 64)] * 2, operator.matmul)
    yield _op("a @ b.T, b 2048 x 2048", "float32", [(8, 2048), (2048, 2048)], lambda a, b: a @ b.T)
    yield _op("a @ vector", "float32", [(2048, 2048), (2048,)], operator.matmul)


def _numpy_trunc_divide(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


def _network(name: str, build: Function, shape: Shape, optimizer: str | None) -> Case:
    """A training step with this optimizer, or inference without one. An input of two dimensions is text."""

    def prepare(torch: Library, device: str, channels_last: bool) -> Step:
        torch.manual_seed(0)
        model, is_text = build(torch).to(device).train(optimizer is not None), len(shape) == 2
        inputs = (torch.randint(256, shape) if is_text else torch.randn(shape)).to(device)
        labels = torch.randint(100, (inputs.numel() if is_text else len(inputs),)).to(device)
        if channels_last:
            model, inputs = (each.to(memory_format=torch.channels_last) for each in (model, inputs))
        if optimizer is None:
            return functools.partial(torch.no_grad()(model.forward), inputs)
        update = getattr(torch.optim, optimizer)(
            model.parameters(), lr=1e-3, **{"momentum": 0.9} if optimizer == "SGD" else {}
        )

        def step() -> Any:
            update.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            update.step()
            return loss.detach()

        return step

    return Case(name, shape, prepare, backward=optimizer is not None, tries_channels_last=len(shape) == 4)


SUITES = {
    "resnet50": [
        *(
            _network("ResNet-50 training step", models.resnet50, (batch, 3, 224, 224), "SGD")
            for batch in (16, 8, 4, 2, 1)
        ),
        _network("ResNet-50 inference", models.resnet50, (1, 3, 224, 224), None),
    ],
    "models": [
        _network("transformer training step", models.language_model, (8, 128), "AdamW"),
        _network("MobileNet blocks training step", models.inverted_residuals, (8, 24, 56, 56), "SGD"),
        _network("ResNet-50 training step", models.resnet50, (3, 3, 173, 211), "SGD"),
    ],
    "shapes": serving.CHANGING_SHAPES,
    "generation": serving.GENERATION,
    "serving": inference.CASES,
    "everyday": everyday.CASES,
    "ops": list(_ops()),
}
