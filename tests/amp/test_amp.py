"""Autocast gives PyTorch's dtypes, and `GradScaler` its schedule."""

import importlib

import pytest
from harness import agree, both_refuse

import evenflow

CALLS = [
    "F.linear(x, x, x[0])",
    "x @ x.bfloat16()",
    "x.double() @ x.double()",
    "x.mm(mat2=x)",
    "t.mm(x, x, out=t.empty(2, 2))",
    "x.clone().addmm_(x / 3, x / 3)",
    "x.mv(x[0])",
    "x[0].dot(x[0])",
    "t.einsum('ij,jk', x, x)",
    "t.tensordot(x, x, 1)",
    "F.conv1d(x[None], x[:, :, None])",
    "F.scaled_dot_product_attention(x[None], x[None], x[None])",
    "F.cross_entropy(x.bfloat16(), t.tensor([0, 1]))",
    "F.mse_loss(x.bfloat16(), x.bfloat16())",
    "F.pad(x.bfloat16(), (1, 0), 'reflect')",
    "F.pad(x.bfloat16(), (1, 0))",
    "F.layer_norm(x.bfloat16(), [2], x[0], x[1])",
    "x.bfloat16().softmax(0)",
    "x.bfloat16().prod()",
    "t.cat([x, x.bfloat16()])",
]


@pytest.mark.parametrize("call", CALLS)
def test_cast_rules(call):
    def program(library):
        with library.autocast("cpu"):
            return eval(call, {"t": library, "F": library.nn.functional, "x": library.arange(4.0).view(2, 2)})

    agree(program)


@pytest.mark.skipif(evenflow.cuda.is_available(), reason="this machine has the device")
@pytest.mark.filterwarnings("ignore:autocast is off")
def test_blocks_nest():
    def program(library):
        x = library.ones(2, 2, requires_grad=True)
        product = library.autocast("cpu", enabled=False)(lambda: x @ x)
        with library.autocast("cpu", dtype=library.float16), library.autocast("cuda"):
            results = [x @ x, product(), x @ x, library.is_autocast_enabled("cpu")]
        results[0].sum().backward()
        return results, x @ x, x.grad

    agree(program)


def test_a_checkpointed_function_is_cast_again():
    def program(library):
        x = library.ones(2, 2, requires_grad=True)
        with library.autocast("cpu"):
            y = importlib.import_module(f"{library.__name__}.utils.checkpoint").checkpoint(x.mm, x, use_reentrant=False)
        return library.autograd.grad(y.sum(), x)

    agree(program)


def test_the_scale_backs_off_and_grows():
    def program(library):
        weight, history = library.ones(2, requires_grad=True), []
        optimizer, scaler = library.optim.SGD([weight], 0.1), library.amp.GradScaler("cpu", growth_interval=2)
        for factor in (1, 1e36, 1, 1, 1):
            optimizer.zero_grad()
            scaler.scale((weight * factor).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            history.append((weight.detach().clone(), scaler.get_scale(), scaler.state_dict()))
        return history

    agree(program)


def test_unscaling_twice_is_refused():
    optimizer, scaler = evenflow.optim.SGD([evenflow.ones(1, requires_grad=True)], 0.1), evenflow.GradScaler("cpu")
    scaler.scale(evenflow.ones(1))
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="already"):
        scaler.unscale_(optimizer)


@pytest.mark.skipif(evenflow.cuda.is_available(), reason="this machine has the device")
def test_a_scaler_for_a_missing_device_changes_nothing():
    with pytest.warns(UserWarning, match="cuda is not available"):
        scaler = evenflow.cuda.amp.GradScaler()
    assert (scaler.scale(evenflow.ones(1)).item(), scaler.state_dict()) == (1, {})


def test_gradients_that_were_never_scaled_are_not_unscaled():
    def program(library):
        weight = library.ones(1, requires_grad=True)
        weight.sum().backward()
        library.amp.GradScaler("cpu").step(library.optim.SGD([weight]))

    both_refuse(program, AssertionError)


def test_the_dtype_outlasts_a_block_that_is_off():
    def program(t):
        with t.autocast("cpu", t.float16), t.autocast("cpu", enabled=False), t.autocast("cpu"):
            return t.ones(2, 2) @ t.ones(2, 2)

    agree(program)
