"""Work that takes every family of kernels through its vector loops, tails and edges. Tests run it in subprocesses."""

import hashlib

import evenflow as torch
from evenflow.nn import functional as F


def tour(length=67, side=13):
    """Yields results. `length` and `side` scale the vectors and the images."""
    torch.manual_seed(0)
    for dtype in (torch.uint8, torch.int16, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float64):
        a, b = (torch.randint(1, 99, (2 * length - 1,)).to(dtype) for _ in range(2))
        yield from (a + b, a // b, a % 7, a > b, a[::2] * b[::2], a.sum(), a.cumsum(0), a.double().to(dtype))
    x = torch.randn(side, length)
    yield from (x.exp(), x.sin(), x.erf(), x.pow(x), x.round(), x.t().contiguous(), x.sum(0), x.sum(1), x.cumsum(0))
    yield from (x.argmax(0), x.argmax(1), x.var(), x.softmax(1), x[:, torch.arange(length - 1, -1, -1)])
    yield torch.zeros(3, length).index_add_(0, torch.arange(side) % 3, x)
    for dtype in (torch.float32, torch.float64, torch.int32):
        a, b = ((torch.randn(length, side * 3) * 3).to(dtype) for _ in range(2))
        yield from (a @ b.t(), a.t() @ b[:, 1:], a @ b[:3].t(), a.t().contiguous().t() @ b.t().contiguous()[:, :side])
    a, b = torch.randn(length, 10 * side + 1).bfloat16(), torch.randn(side + 40, 10 * side + 1).bfloat16()
    yield from (F.linear(a, b, b[:, 0]), F.linear(a[:, 1:], b[:, 1:]), F.linear(a[:2], b), a.t() @ a[:, :side])
    layer = torch.ao.nn.quantized.dynamic.Linear.from_float(torch.nn.Linear(length, 3 * side))
    yield from (layer(x), layer(x[0]))
    nn, channels = torch.nn, 8 + length % 70
    layers = nn.Conv2d(3, channels, 3, 2, 1), nn.SiLU(), nn.Conv2d(channels, channels, 3, 1, 2, groups=channels)
    model = nn.Sequential(*layers, nn.Conv2d(channels, 9, 1), nn.Flatten(2), nn.LazyLinear(length)).eval()
    with torch.no_grad():
        model(image := torch.randn(2, 3, side, side))
        traced = torch.jit.trace(model, image)
        results = [each(image) for each in (traced, torch.jit.freeze(traced)) for _ in range(2)]
    yield from results
    query, key = torch.randn(2, 2, length, 32), torch.randn(2, 1, 3 * side, 32)
    for mask, queries in (None, length), (torch.rand(length, 3 * side) < 0.8, length), (torch.randn(1, 3 * side), 1):
        yield F.scaled_dot_product_attention(query[:, :, :queries], key, key, mask, is_causal=True, enable_gqa=True)
    yield from (F.layer_norm(x, [length]), torch.randperm(length), torch.stack(x.unbind(1)))
    yield from (torch.rand(1 << 15), torch.ones(length + 200, 201).cumsum(1).t().contiguous())
    yield torch.nn.GRU(length, 20)(x[:, None])[0].detach()
    for channels, taps, stride, groups in (
        (3, 7, 2, 1),
        (96, 3, 1, 1),
        (5, 3, 2, 1),
        (9, 1, 1, 1),
        (8, 3, 1, 8),
        (17, 3, 2, 17),
    ):
        image = torch.randn(6, channels, side + 2, side, requires_grad=True)
        weight = torch.randn(channels, channels // groups, taps, taps, requires_grad=True)
        features = F.batch_norm(F.conv2d(image, weight, None, stride, taps // 2, 1, groups), None, None, training=True)
        pooled = F.max_pool2d(features, 3, 2, 1)
        yield from (pooled.detach(), *torch.autograd.grad(pooled.square().sum(), (image, weight)))


def digest(**sizes):
    results = hashlib.sha256()
    for result in tour(**sizes):
        results.update(result.contiguous().view(-1).view(torch.uint8).numpy().tobytes())
    return results.hexdigest()
