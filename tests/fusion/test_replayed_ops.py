"""Ops that replay a trace, or loop natively, give on every call what they gave on the first."""

import pytest
from harness import agree

import evenflow
from evenflow.nn import functional as F

IMAGE = (3, 32, 12, 9)
OPS = {
    "convolution": (lambda x, w, b: F.conv2d(x, w, b, 2, 1), IMAGE, (5, 32, 3, 3), (5,)),
    "Winograd": (lambda x, w, b: F.conv2d(x, w, b, 1, 1), (40, 96, 12, 10), (96, 96, 3, 3), (96,)),
    "depthwise": (lambda x, w: F.conv2d(x, w, None, 1, 2, 1, 32), IMAGE, (32, 1, 5, 5)),
    "transposed": (lambda x, w: F.conv_transpose2d(x, w, None, 2), IMAGE, (32, 4, 3, 3)),
    "batch norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, True), IMAGE, (32,), (32,)),
    "frozen batch norm": (lambda x, w: F.batch_norm(x, w.detach(), w.detach().abs(), w), IMAGE, (32,)),
    "layer norm": (lambda x, w, b: F.layer_norm(x, [9], w, b), IMAGE, (9,), (9,)),
    "attention": (lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), (1, 2, 600, 4)),
}


@pytest.mark.parametrize("dtype", [evenflow.float32, evenflow.bfloat16], ids=str)
@pytest.mark.parametrize("name", OPS)
def test_a_replay_equals_the_first_call(name, dtype, device):
    function, *shapes = OPS[name]
    evenflow.manual_seed(0)
    values, runs = [evenflow.randn(shape).to(device, dtype) for shape in shapes], []
    for offset in range(3):
        inputs = [evenflow.stack([each] * 3)[offset].requires_grad_() for each in values]
        output = function(*inputs)
        runs.append([output, *evenflow.autograd.grad(output, inputs, output.detach())])
    for later in runs[1:]:
        evenflow.testing.assert_close(later, runs[0], rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM", "BatchNorm1d", "LayerNorm"])
def test_what_the_backward_pass_needs_is_complete_when_a_pack_hook_copies_it(name):
    def program(torch):
        torch.manual_seed(0)
        layer = getattr(torch.nn, name)(*[4, 4][: 1 if "Norm" in name else 2])
        x = torch.randn(5, 4, 4, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda saved: saved):
            output = layer(x)
        return torch.autograd.grad((output if "Norm" in name else output[0]).sin().sum(), [x, *layer.parameters()])

    agree(program, slack=30)
