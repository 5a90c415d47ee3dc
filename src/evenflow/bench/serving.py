"""Cases from serving: requests whose shapes keep changing, and a language model that makes one token at a time."""

from __future__ import annotations

import functools
import itertools
import math
import random
from typing import Any

from evenflow.bench import models
from evenflow.bench.case import Case, Function, Step
from evenflow.bench.inference import quantized
from evenflow.bench.models import Library
from evenflow.core.shapes import Shape

_REQUESTS_PER_STEP = 16  # so that every step has a mix of small and large ones
_PROMPT, _NEW_TOKENS = 128, 16


def _requests(name: str, build: Function, *sizes: range | int) -> Case:
    """Inference on inputs of every combination of sizes, shuffled. There are more than any cache of plans holds."""
    shapes = list(itertools.product(*(each if isinstance(each, range) else [each] for each in sizes)))
    largest: Shape = shapes[-1]

    def prepare(torch: Library, device: str, channels_last: bool) -> Step:
        torch.manual_seed(0)
        model, numbers = build(torch), torch.randn(math.prod(largest)).to(device)
        model = model.to(device).eval() if isinstance(model, torch.nn.Module) else model
        upcoming = itertools.cycle(random.Random(0).sample(shapes, len(shapes)))

        def step() -> Any:
            with torch.no_grad():
                batch = itertools.islice(upcoming, _REQUESTS_PER_STEP)
                return [model(numbers[: math.prod(shape)].view(shape)) for shape in batch][-1]

        return step

    return Case(f"{_REQUESTS_PER_STEP} {name}, each of a new shape up to", largest, prepare, shares_process=True)


def _decoder_step(torch: Library) -> Function:
    def attend(cached: Any) -> Any:
        newest = cached[:, :, -1:]
        keys = torch.cat([cached, newest], -2)
        return torch.nn.functional.scaled_dot_product_attention(newest, keys, keys)

    return attend


def _encoder_layer(torch: Library) -> Any:
    return torch.nn.TransformerEncoderLayer(256, 8, 1024, activation="gelu", batch_first=True)


def _image_stem(torch: Library) -> Any:
    nn = torch.nn
    layers = nn.Conv2d(3, 24, 3, 2, 1), nn.BatchNorm2d(24), nn.SiLU(), nn.Conv2d(24, 48, 3, 2, 1)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1))


CHANGING_SHAPES = [
    _requests("attention steps", _decoder_step, range(1, 3), range(4, 13), range(20, 500), 64),
    _requests("batches of sentences", _encoder_layer, range(1, 25), range(5, 90), 256),
    _requests("images", _image_stem, 1, 3, range(96, 224), range(96, 224)),
]


def _generate(dtype: str, new_tokens: int, torch: Library, device: str, channels_last: bool) -> Step:
    torch.manual_seed(0)
    model, tokens = models.decoder(torch), torch.randint(8192, (1, 600)).to(device)
    model = quantized(torch, model.to(device)) if dtype == "int8" else model.to(device, getattr(torch, dtype))
    # Each step continues a text of another length, as the requests of a server do.
    lengths = itertools.cycle(range(8, 500, new_tokens)) if new_tokens else itertools.repeat(_PROMPT)
    with torch.no_grad():
        _, whole = model(tokens, None)

    def step() -> Any:
        with torch.no_grad():
            length = next(lengths)
            if not new_tokens:
                return model(tokens[:, :length], None)[0]
            cache = [[each[:, :, :length] for each in pair] for pair in whole]
            # The text is fixed, so that a near tie between two tokens cannot part the libraries.
            for position in range(length, length + new_tokens):
                logits, cache = model(tokens[:, position : position + 1], cache)
                logits.argmax().item()
            return logits

    return step


GENERATION = [
    Case(
        f"{dtype} {name}",
        (1, count or _PROMPT),
        functools.partial(_generate, dtype, count),
        has_halves=dtype == "bfloat16",
        is_quantized=dtype == "int8",
    )
    for dtype in ("float32", "bfloat16", "int8")
    for name, count in (("prompt", 0), ("new tokens", _NEW_TOKENS))
]
