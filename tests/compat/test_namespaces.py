"""The small namespaces: `compile`, `cuda`, `hub` and TensorBoard logs."""

import hashlib
import importlib

import pytest
from harness import agree
from processes import output_of

import evenflow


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
