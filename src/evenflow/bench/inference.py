"""Cases of a model that is traced and frozen, which the inference engines run too."""

from __future__ import annotations

import functools
import importlib
import warnings
from typing import Any

from evenflow.bench import models
from evenflow.bench.case import Case, Function, Step
from evenflow.bench.engines import ENGINES, exported_step
from evenflow.bench.models import Library
from evenflow.core.shapes import Shape


def quantized(torch: Library, model: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):  # PyTorch has deprecated it
        return torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, inplace=True)


def _frozen(name: str, build: Function, shape: Shape, is_quantized: bool = False) -> Case:
    def built(torch: Library) -> tuple[Any, Any]:
        torch.manual_seed(0)
        return build(torch).eval(), torch.randn(shape)

    def prepare(torch: Library, device: str, channels_last: bool) -> Step:
        model, input = (each.to(device) for each in built(torch))
        if channels_last:
            model, input = (each.to(memory_format=torch.channels_last) for each in (model, input))
        with warnings.catch_warnings(action="ignore"):
            frozen = torch.jit.freeze(torch.jit.trace(quantized(torch, model) if is_quantized else model, input))
        return functools.partial(torch.no_grad()(frozen.forward), input)

    return Case(
        f"{name}, {'int8' if is_quantized else 'float32'}",
        shape,
        prepare,
        tries_channels_last=len(shape) == 4,
        in_engine=lambda engine: exported_step(engine, *built(importlib.import_module("torch")), is_quantized),
        engines=("onnxruntime",) if is_quantized else tuple(ENGINES),
        is_quantized=is_quantized,
    )


CASES = [
    *(
        _frozen("text encoder", models.text_encoder, shape, is_quantized)
        for is_quantized in (False, True)
        for shape in ((1, 16, 384), (8, 128, 384))
    ),
    _frozen("MobileNet blocks", models.inverted_residuals, (1, 24, 56, 56)),
    _frozen("ResNet-50", models.resnet50, (1, 3, 224, 224)),
]
