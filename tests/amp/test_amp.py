"""Autocast gives PyTorch's dtypes, and `GradScaler` its schedule."""

import importlib

import numpy as np
import pytest
import torch
from harness import agree, both_refuse, tensors_in, to_numpy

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


def test_the_scalers_schedule_can_be_read_and_changed():
    def program(library):
        scaler = library.amp.GradScaler("cpu")
        before = scaler.get_growth_factor(), scaler.get_backoff_factor(), scaler.get_growth_interval()
        scaler.set_growth_factor(3.0), scaler.set_backoff_factor(0.1), scaler.set_growth_interval(7)
        return before, scaler.state_dict()

    agree(program)


def test_the_state_can_be_read_and_set():
    def program(library):
        def state():
            dtypes = library.get_autocast_dtype("cpu"), library.get_autocast_gpu_dtype(), (x @ x).dtype
            return dtypes, library.is_autocast_cpu_enabled(), library.is_autocast_cache_enabled()

        x = library.ones(2, 2)
        with library.autocast("cpu", library.float16, enabled=False, cache_enabled=False):
            seen = [state(), library.autocast_increment_nesting(), library.autocast_decrement_nesting()]
            library.set_autocast_enabled("cpu", True)
            seen.append(state())
            library.set_autocast_dtype("cpu", library.bfloat16)
            library.clear_autocast_cache()
            seen.append(state())
        return seen, state(), [library.amp.is_autocast_available(each) for each in ("cpu", "cuda", "meta")]

    agree(program)


@pytest.mark.parametrize("cast_inputs", [None, "float32"])
def test_a_custom_function_runs_both_ways_in_one_state(cast_inputs):
    def program(library):
        seen = []

        class Square(library.autograd.Function):
            @staticmethod
            @library.amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs and getattr(library, cast_inputs))
            def forward(ctx, x):
                seen.append(x.dtype)
                return x @ x

            @staticmethod
            @library.amp.custom_bwd(device_type="cpu")
            def backward(ctx, grad):
                seen.append((grad.float() @ grad.float()).dtype)
                return grad

        x = library.ones(2, 2, dtype=library.bfloat16, requires_grad=True)
        with library.autocast("cpu"):
            result = Square.apply(x)
        return result, library.autograd.grad(result.sum(), x), seen

    agree(program)


def require_pytorchs_half_lstm(is_needed):
    if is_needed and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("PyTorch's own LSTM fails under autocast on this processor")


def seeded(library, name, **options):
    library.manual_seed(0)
    return getattr(library.nn, name)(3, 4, **options), library.rand(5, 2, 3)


@pytest.mark.parametrize("name", ["RNNCell", "GRUCell", "LSTMCell", "RNN", "GRU", "LSTM"])
def test_a_recurrent_layer_takes_back_its_state(name):
    require_pytorchs_half_lstm(name == "LSTM")

    def program(library):
        (layer, steps), state = seeded(library, name), None
        with library.autocast("cpu"):
            for step in steps:
                state = layer(step, state) if name.endswith("Cell") else layer(step[None], state)[1]
        parts = tensors_in(state, library)
        (grad,) = library.autograd.grad(parts[0].sum(), next(layer.parameters()))
        return [each.dtype for each in parts], [each.half() for each in (*parts, grad)]

    (dtypes, ours), (wanted, theirs) = program(evenflow), program(torch)
    assert repr(dtypes) == repr(wanted)
    for got, want in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(to_numpy(got), to_numpy(want), atol=0.03)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("lengths", [[5, 3], [5, 5]])
def test_dtypes_of_a_packed_sequence(name, lengths):
    require_pytorchs_half_lstm(name == "LSTM" and len(set(lengths)) == 1)

    def program(library):
        layer, steps = seeded(library, name, num_layers=2, bidirectional=True)
        with library.autocast("cpu"):
            output, state = layer(library.nn.utils.rnn.pack_padded_sequence(steps, lengths))
        return [each.dtype for each in (output.data, *tensors_in(state, library))]

    agree(program)


def test_a_slowly_changing_state_moves():
    def program(library):
        layer = library.nn.GRU(1, 1).requires_grad_(False)
        for each in layer.parameters():
            each.zero_()
        layer.bias_ih_l0.copy_(library.tensor([0.0, 6.0, 0.5]))
        with library.autocast("cpu"):
            return layer(library.zeros(50, 1, 1), library.ones(1, 1, 1))[1]

    agree(program, slack=10)


@pytest.mark.parametrize("name", ["GRU", "GRUCell"])
def test_a_recurrent_layer_refuses_another_dtype(name):
    both_refuse(lambda library: getattr(library.nn, name)(3, 4)(library.ones(2, 3).double()))
