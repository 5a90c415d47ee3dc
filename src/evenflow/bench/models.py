"""The networks that are timed. Each is built from whichever library it is given."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

Library = Any  # the module `evenflow` or `torch`


def resnet50(torch: Library) -> Any:
    """ResNet-50 v1.5. Its parameters have the names that published checkpoints use."""
    nn = torch.nn

    def normalised(number: int, inputs: int, outputs: int, size: int, stride: int = 1) -> dict[str, Any]:
        conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
        return {f"conv{number}": conv, f"bn{number}": nn.BatchNorm2d(outputs)}

    class Bottleneck(nn.ModuleDict):  # type: ignore[misc,name-defined]
        def __init__(self, inputs: int, width: int, stride: int) -> None:
            layers = normalised(1, inputs, width, 1) | normalised(2, width, width, 3, stride)
            layers |= normalised(3, width, 4 * width, 1)
            if inputs != 4 * width:
                layers["downsample"] = nn.Sequential(*normalised(0, inputs, 4 * width, 1, stride).values())
            super().__init__(layers)

        def forward(self, x: Any) -> Any:
            narrow = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()
            return self.bn3(self.conv3(narrow)).add_(self.downsample(x) if "downsample" in self else x).relu_()

    layers = normalised(1, 3, 64, 7, 2) | {"relu": nn.ReLU(inplace=True), "maxpool": nn.MaxPool2d(3, 2, 1)}
    channels = 64
    for stage, depth in enumerate((3, 4, 6, 3)):
        width = 64 << stage
        first = Bottleneck(channels, width, 2 if stage else 1)
        channels = 4 * width
        layers[f"layer{stage + 1}"] = nn.Sequential(first, *(Bottleneck(channels, width, 1) for _ in range(depth - 1)))
    layers |= {"avgpool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(channels, 1000)}
    return nn.Sequential(OrderedDict(layers))


def inverted_residuals(torch: Library) -> Any:
    """Three MobileNet-style blocks, with depthwise convolutions, and a classifier."""
    nn = torch.nn

    def block(inputs: int, outputs: int, stride: int) -> list[Any]:
        wide = 6 * inputs
        return [
            *(nn.Conv2d(inputs, wide, 1, bias=False), nn.BatchNorm2d(wide), nn.ReLU6()),
            *(nn.Conv2d(wide, wide, 3, stride, 1, groups=wide, bias=False), nn.BatchNorm2d(wide), nn.ReLU6()),
            *(nn.Conv2d(wide, outputs, 1, bias=False), nn.BatchNorm2d(outputs)),
        ]

    blocks = [*block(24, 24, 1), *block(24, 32, 2), *block(32, 64, 2)]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 100))


def language_model(torch: Library, width: int = 256, heads: int = 4) -> Any:
    """A causal transformer of four layers over bytes."""
    nn = torch.nn

    class Layer(nn.Module):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.norm, self.project, self.mix = (
                nn.LayerNorm(width),
                nn.Linear(width, 3 * width),
                nn.Linear(width, width),
            )
            self.feed = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )

        def forward(self, x: Any) -> Any:
            parts = [
                part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in self.project(self.norm(x)).chunk(3, -1)
            ]
            x = x + self.mix(
                nn.functional.scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2).flatten(2)
            )
            return x + self.feed(x)

    return nn.Sequential(
        nn.Embedding(256, width), *(Layer() for _ in range(4)), nn.Linear(width, 256), nn.Flatten(0, 1)
    )


def text_encoder(torch: Library, width: int = 384, heads: int = 12, depth: int = 6) -> Any:
    """A transformer of MiniLM's size, which takes embedded tokens."""
    nn = torch.nn

    class Layer(nn.Module):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.parts, self.mix = nn.ModuleList(nn.Linear(width, width) for _ in range(3)), nn.Linear(width, width)
            self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
            self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

        def forward(self, x: Any) -> Any:
            parts = [part(x).view(len(x), -1, heads, width // heads).transpose(1, 2) for part in self.parts]
            mixed = nn.functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2)
            x = self.norms[0](x + self.mix(mixed))
            return self.norms[1](x + self.feed(x))

    return nn.Sequential(*(Layer() for _ in range(depth)))


def decoder(torch: Library, width: int = 512, heads: int = 8, groups: int = 2, depth: int = 12) -> Any:
    """A language model of 50 million weights, with grouped heads, gated feed-forward layers and a cache of keys.

    It takes tokens and the cache or None, and returns the logits of the next token and the longer cache.
    """
    nn, F, features = torch.nn, torch.nn.functional, width // heads

    class Layer(nn.Module):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.norms = nn.ModuleList(nn.RMSNorm(width, 1e-5) for _ in range(2))
            self.parts = nn.ModuleList(nn.Linear(width, n * features, False) for n in (heads, groups, groups))
            self.mix, self.down = nn.Linear(width, width, False), nn.Linear(4 * width, width, False)
            self.gate, self.up = (nn.Linear(width, 4 * width, False) for _ in range(2))

        def forward(self, x: Any, cached: Any) -> Any:
            normal = self.norms[0](x)
            query, *pair = (part(normal).unflatten(-1, (-1, features)).transpose(1, 2) for part in self.parts)
            pair = [torch.cat(both, 2) for both in zip(cached, pair, strict=True)] if cached else pair
            mixed = F.scaled_dot_product_attention(query, *pair, is_causal=not cached, enable_gqa=True)
            x = x + self.mix(mixed.transpose(1, 2).flatten(2))
            normal = self.norms[1](x)
            return x + self.down(F.silu(self.gate(normal)) * self.up(normal)), pair

    class Decoder(nn.Module):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.embedding, self.layers = nn.Embedding(8192, width), nn.ModuleList(Layer() for _ in range(depth))

        def forward(self, tokens: Any, cache: Any) -> Any:
            x, longer = self.embedding(tokens), []
            for layer, cached in zip(self.layers, cache or [None] * depth, strict=True):
                x, pair = layer(x, cached)
                longer.append(pair)
            return F.linear(x[:, -1], self.embedding.weight), longer

    return Decoder()
