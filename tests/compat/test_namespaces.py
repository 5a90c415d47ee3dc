"""The small namespaces: `compile`, `cuda`, `hub` and TensorBoard logs."""

import collections
import hashlib
import importlib

import pytest
import torch
from harness import agree, assert_same
from processes import output_of

import evenflow
from evenflow.compat import overlay
from evenflow.compat.overlay import masked, utils
from evenflow.compat.overlay._C._nn import _parse_to


def test_a_compiled_module_is_the_module():
    def program(library):
        library.manual_seed(0)
        model = library.nn.Linear(2, 3)
        compiled = library.compile(model, backend="eager").eval()
        compiled.note = "set through the wrapper"
        return list(compiled.state_dict()), compiled.in_features, model.training, model.note

    agree(program)
    model, ones = evenflow.nn.Linear(2, 3), evenflow.ones(2)
    assert evenflow.compile(mode="max-autotune")(model)(ones).tolist() == model(ones).tolist()


@pytest.mark.skipif(evenflow.accelerator.is_available(), reason="this machine has one")
def test_there_is_no_accelerator():
    assert not (evenflow.cuda.is_available() or evenflow.accelerator.is_available() or evenflow.cuda.device_count())
    with pytest.raises(AssertionError, match="not available"):
        evenflow.cuda.synchronize()


def test_a_download_is_checked_and_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    evenflow.save({"a": evenflow.ones(1)}, wrong := tmp_path / "net-00000000.pth")
    with pytest.raises(RuntimeError, match="SHA-256"):
        evenflow.hub.load_state_dict_from_url(wrong.as_uri(), check_hash=True)
    assert not list((tmp_path / "hub/checkpoints").iterdir())
    right = wrong.rename(tmp_path / f"net-{hashlib.sha256(wrong.read_bytes()).hexdigest()[:8]}.pth")
    for _ in range(2):
        assert evenflow.hub.load_state_dict_from_url(right.as_uri(), check_hash=True)["a"].tolist() == [1]
        right.unlink(missing_ok=True)


def test_summary_writer_takes_tensors(tmp_path):
    from evenflow.utils.tensorboard import SummaryWriter

    with SummaryWriter(log_dir=str(tmp_path)) as writer:
        writer.add_scalar("the_loss", evenflow.tensor(1.5, requires_grad=True), 3)
        writer.add_histogram("the_weights", values=evenflow.arange(4.0).bfloat16())
    (events,) = tmp_path.iterdir()
    assert b"the_loss\x15\x00\x00\xc0\x3f" in events.read_bytes()
    assert b"the_weights" in events.read_bytes()


@pytest.mark.parametrize("namespace", ["nn", "nn.utils", "optim", "optim.lr_scheduler", "autograd"])
def test_the_upper_layers_say_what_they_lack(namespace):
    with pytest.raises(AttributeError, match=f"evenflow lacks `torch.{namespace}.Absent`"):
        importlib.import_module(f"evenflow.{namespace}").Absent  # noqa: B018


def test_the_redirect_hides_internal_packages():
    code = """if True:
        import importlib, evenflow.cli, evenflow.compat
        evenflow.compat.redirect()
        import torch, torch.backends.cpu
        for name in "cli core engine formula fusion operators runtime _moved ops.pickling utils.data._pool".split():
            try:
                importlib.import_module(f"torch.{name}")
            except ModuleNotFoundError:
                assert name == "_moved" or not hasattr(torch, name), name
            else:
                print(name)
        print(*(name for name in vars(torch.backends.cpu) if name[0] != "_"))
    """
    assert output_of("-c", code).split() == ["get_cpu_capability"]


def test_the_overlay_is_lazy_and_invents_nothing():
    code = """if True:
        import importlib, pkgutil, sys, pytest, evenflow.compat
        evenflow.compat.redirect()
        assert not [name for name in sys.modules if "overlay" in name or name.startswith("evenflow.utils")]
        import torch
        from evenflow.compat import overlay
        assert torch._dynamo.config is importlib.import_module("torch._dynamo.config")
        for found in pkgutil.walk_packages(overlay.__path__, "evenflow.compat.overlay."):
            name = found.name.replace("evenflow.compat.overlay", "torch")
            with pytest.raises(AttributeError, match=f"lacks `{name}.absent`"):
                importlib.import_module(name).absent
            with pytest.raises(ModuleNotFoundError):
                importlib.import_module(f"{name}.absent")
            print(name)
        def transforms(x):
            seen.append((torch._C._are_functorch_transforms_active(), torch._C._functorch.is_batchedtensor(x)))
            return x
        seen = []
        torch.vmap(transforms)(transforms(torch.ones(2)))
        assert seen == [(False, False), (True, True)]
        assert not isinstance(torch.ones(1), torch.fx.Proxy)
        for placeholder in (torch.fx.Proxy, type("Tracer", (torch.fx.Tracer,), {}), torch.distributed.fsdp.fully_shard):
            with pytest.raises(NotImplementedError, match="lacks `torch"):
                placeholder()
    """
    names = output_of("-c", code).split()
    assert {"torch._C", "torch.jit.annotations", "torch.distributed.tensor.placement_types"} <= set(names)


def test_the_overlays_functions_answer_as_pytorchs():
    def answers(library, root, parse_to, masked, utils):
        x, half = library.tensor([[0.25, 0.75]]), library.float16
        calls = [("cpu", half), (half, True), (x,), ("meta", None, True)]
        parsed = [*(parse_to(*call) for call in calls), parse_to(dtype=half, memory_format=library.channels_last)]
        root._check(True), root._check_tensor_all(x > 0), root._assert_async(x.sum())
        for failing in (lambda: root._check(False), lambda: root._check_tensor_all(x > 0.5, lambda: "small")):
            with pytest.raises(RuntimeError):
                failing()
        y, mask = library.arange(8.0).view(2, 4) ** 2, library.tensor([True, True, False, True])
        statistics = (
            masked.mean(y, 1, mask=mask),
            masked.var(y, (0, 1), keepdim=True, mask=mask),
            masked.var(y, 0, False),
        )
        first, second = library.nn.Parameter(library.ones(2)), library.arange(3)
        first.note = 1
        utils.swap_tensors(first, second)
        swapped = [(each, type(each).__name__, dict(vars(each))) for each in (first, second)]
        return (
            repr(parsed),
            statistics,
            swapped,
            root._shape_as_tensor(x),
            root._softmax_backward_data(x * 3, x, 1, library.float32),
        )

    assert_same(
        answers(evenflow, overlay, _parse_to, masked, utils),
        answers(torch, torch, torch._C._nn._parse_to, torch.masked, torch.utils),
    )


def test_inference_mode_can_be_asked_about():
    def program(library):
        def modes():
            return library.is_inference_mode_enabled(), library.is_grad_enabled()

        @library.inference_mode()
        def generated():
            yield modes()
            with library.inference_mode(False):
                yield modes()

        with library.inference_mode(), library.enable_grad():
            nested = modes()
        return nested, library.inference_mode(modes)(), [(each, modes()) for each in generated()][:1], modes()

    agree(program)


def test_a_tensors_dict_holds_only_what_was_set():
    def program(library):
        weight = library.nn.Parameter(library.ones(2))
        weight.note = 1
        (weight * weight[0]).sum().backward()
        vars(weight).update(a=2, b=3)
        del vars(weight)["a"]
        other = library.zeros(2)
        other.__dict__ = dict(vars(weight))
        return dict(vars(other)), vars(other).pop("b"), hasattr(other, "b"), other.requires_grad, other.grad, weight.b

    agree(program)


def test_a_library_can_hand_out_handles_of_its_own():
    def program(library):
        hooks, options = collections.OrderedDict(), collections.OrderedDict()
        with library.utils.hooks.RemovableHandle(hooks, extra_dict=options) as handle:
            before = len(hooks)
            hooks[handle.id] = options[handle.id] = print
        return before, hooks, options, isinstance(library.nn.ReLU().register_forward_hook(print), type(handle))

    agree(program)


def test_choices_of_kernel_change_no_result():
    def program(library):
        attention, x = importlib.import_module(f"{library.__name__}.nn.attention"), library.eye(2).view(1, 1, 2, 2)
        with attention.sdpa_kernel([attention.SDPBackend.MATH]), library.backends.cudnn.flags(enabled=False):
            inside = library.backends.cudnn.enabled, library.nn.functional.scaled_dot_product_attention(x, x, x)
        return (
            inside,
            library.backends.cudnn.enabled,
            [int(each.value) for each in attention.SDPBackend.__members__.values()],
        )

    agree(program)


def test_questions_about_each_type_of_device():
    def program(library):
        modules = [library.get_device_module(name) for name in ("cpu", "mps", "xpu")]
        return [(each.is_available(), each.device_count()) for each in modules], library.cpu.current_device()

    agree(program)


@pytest.mark.parametrize("layer", ["Conv2d", "ConvTranspose2d", "Linear"])
@pytest.mark.parametrize("bias", [False, True])
def test_a_batch_norm_is_folded(layer, bias):
    def program(library):
        library.manual_seed(0)
        nn = library.nn
        first = getattr(nn, layer)(2, 3, *[2] * (layer != "Linear"), bias=bias).eval()
        norm = nn.BatchNorm2d(3).eval()
        for each in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
            nn.init.uniform_(each, 1, 2)
        if layer == "Linear":
            return list(nn.utils.fuse_linear_bn_eval(first, norm).state_dict().values())
        return list(nn.utils.fuse_conv_bn_eval(first, norm, layer != "Conv2d").state_dict().values())

    agree(program)
