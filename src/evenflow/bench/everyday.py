"""Single steps of ordinary programs: loading data, indexing, sampling, and layers other than the most common."""

from __future__ import annotations

import functools
from typing import Any

from evenflow.bench.case import Case, Function, Step
from evenflow.bench.models import Library
from evenflow.core.shapes import Shape


def _step(name: str, shape: Shape, build: Function, dtype: str = "float32", backward: bool = False) -> Case:
    """`build(torch, x)` gives the function to time, for a random `x` of this shape."""

    def prepare(torch: Library, device: str, channels_last: bool) -> Step:
        torch.manual_seed(0)
        step: Step = build(torch, torch.randn(shape).to(device, getattr(torch, dtype)))
        return step

    return Case(name, shape, prepare, backward, has_halves=dtype != "float32", shares_process=True)


def _call(name: str, shape: Shape, function: Function) -> Case:
    return _step(name, shape, lambda torch, x: functools.partial(function, torch, x))


def _layer(name: str, shape: Shape, *arguments: int, dtype: str = "float32", backward: bool = False) -> Case:
    def build(torch: Library, x: Any) -> Step:
        layer = getattr(torch.nn, name)(*arguments).to(x).requires_grad_(backward)

        def step() -> Any:
            output = layer(x.requires_grad_(backward))
            output = output[0] if isinstance(output, tuple) else output
            if backward:
                output.backward(output.detach())
            return output

        return step

    label = f"{name}({', '.join(map(str, arguments))})"
    return _step(label if dtype == "float32" else f"{dtype} {label}", shape, build, dtype, backward)


def _epoch(torch: Library, x: Any) -> Step:
    batches = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, x[:, 0] > 0), 32, shuffle=True)
    return lambda: list(batches)[-1][0]


def _fit(torch: Library, x: Any) -> Step:
    nn = torch.nn
    model = nn.Sequential(nn.Linear(x.shape[1], 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1)).to(x)
    optimizer, target = torch.optim.AdamW(model.parameters()), x.sum(1, keepdim=True)

    def step() -> Any:
        optimizer.zero_grad()
        (loss := nn.functional.mse_loss(model(x), target)).backward()
        optimizer.step()
        return loss

    return step


def _warp(torch: Library, x: Any) -> Step:
    grid = (torch.rand(len(x), *x.shape[2:], 2) * 2 - 1).to(x)
    return functools.partial(torch.nn.functional.grid_sample, x, grid, align_corners=True)


def _assign(torch: Library, x: Any) -> Any:
    x[2, 5] = 1.5
    return x


CASES = [
    _call("x[:, 0, 1:]", (4, 10, 32), lambda torch, x: x[:, 0, 1:]),
    _call("x[2, 5] = 1.5", (8, 8), _assign),
    _step("stack(rows)", (200, 48), lambda torch, x: functools.partial(torch.stack, x.unbind())),
    _step("tensor(lists)", (16, 24), lambda torch, x: functools.partial(torch.tensor, x.tolist())),
    _step("DataLoader epoch", (3000, 12), _epoch),
    _step("small network, AdamW", (32, 10), _fit, backward=True),
    _call("randperm", (100_000,), lambda torch, x: torch.randperm(len(x))),
    _call("randint", (500_000,), lambda torch, x: torch.randint(1000, x.shape)),
    _call("randn", (500_000,), lambda torch, x: torch.randn(x.shape)),
    _call("x[x < 0]", (500_000,), lambda torch, x: x[x < 0]),
    _call("sort", (8, 30_000), lambda torch, x: x.sort(descending=True).values),
    _step("unique", (300_000,), lambda torch, x: (x * 500).round().long().unique),
    _call("log_softmax", (128, 30_000), lambda torch, x: x.log_softmax(1)),
    _step("grid_sample", (2, 24, 96, 96), _warp),
    _layer("LayerNorm", (4, 200, 768), 768),
    _layer("LayerNorm", (4, 200, 768), 768, backward=True),
    _layer("Conv2d", (1, 144, 56, 56), 144, 144, 3, 2, 1, 1, 144),
    _layer("Conv2d", (8, 240, 14, 14), 240, 240, 5, 1, 2, 1, 240, backward=True),
    _layer("LSTM", (300, 1, 40), 40, 96),
    _layer("GRU", (35, 20, 200), 200, 200, backward=True),
    _layer("Linear", (1, 1536), 1536, 4096, dtype="bfloat16"),
    _layer("Linear", (64, 1536), 1536, 4096, dtype="bfloat16"),
]
