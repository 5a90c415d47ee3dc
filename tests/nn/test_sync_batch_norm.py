"""Ranks with a share of a batch each get what PyTorch's batch norm gives for the whole."""

import pytest
import torch
from harness import agree
from processes import REDIRECTED, output_of

SHARES = [slice(0, 1), slice(1, 1), slice(1, 5)]
RANK = f"""
import torch

torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
images, seeds, state = torch.load("given.pt")
share = {SHARES}[rank]
norm = torch.nn.BatchNorm2d(3)
norm.load_state_dict(state)
norm = torch.nn.SyncBatchNorm.convert_sync_batchnorm(norm)
input = images[share].requires_grad_()
output = norm(input)
output.backward(seeds[share])
torch.save([output, input.grad, norm.weight.grad, norm.bias.grad, norm.state_dict()], f"{{rank}}.pt")
torch.distributed.destroy_process_group()
"""


def test_uneven_shares_of_a_batch(tmp_path):
    pytest.importorskip("mpi4py")
    torch.manual_seed(0)
    norm, images, seeds = torch.nn.BatchNorm2d(3), torch.randn(5, 3, 2, 2) + 3, torch.randn(5, 3, 2, 2)
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    torch.save([images, seeds, norm.state_dict()], tmp_path / "given.pt")
    (tmp_path / "rank.py").write_text(RANK)
    output_of(*REDIRECTED, "--nproc", len(SHARES), "rank.py", cwd=tmp_path)

    saved = [torch.load(tmp_path / f"{rank}.pt") for rank in range(len(SHARES))]
    outputs, of_input, of_weight, of_bias, states = zip(*saved, strict=True)
    output = norm(images.requires_grad_())
    output.backward(seeds)
    torch.testing.assert_close(
        [torch.cat(outputs), torch.cat(of_input), sum(of_weight), sum(of_bias), states],
        [output, images.grad, norm.weight.grad, norm.bias.grad, [norm.state_dict()] * len(SHARES)],
    )


def test_conversion_keeps_the_tensors_and_the_mode():
    def program(t):
        net = t.nn.Sequential(
            t.nn.BatchNorm1d(2, momentum=None).eval(), t.nn.Sequential(t.nn.BatchNorm1d(2, affine=False))
        )
        weight = net[0].weight
        net = t.nn.SyncBatchNorm.convert_sync_batchnorm(net)
        return repr(net), net[0].weight is weight, [each.training for each in net.modules()], net(t.eye(2))

    agree(program)
