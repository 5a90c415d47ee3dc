"""What tools/check_platforms.py runs on each emulated system. It needs neither PyTorch nor pytest."""

import multiprocessing
import platform
import tempfile
import warnings
from pathlib import Path

import kernel_tour

import evenflow as torch
from evenflow import nn
from evenflow.runtime.cpu import int8_dot, microkernel
from evenflow.runtime.cpu.target import host
from evenflow.utils.data import DataLoader, TensorDataset


def check_kernels():
    """The tour's results on `cpu` are those of the plain definitions on `numpy`."""
    results = list(kernel_tour.tour())
    with torch.device("numpy"):
        for ours, plain in zip(results, kernel_tour.tour(), strict=True):
            assert (ours.dtype, ours.shape) == (plain.dtype, plain.shape)
            if ours.is_floating_point():
                ours, plain = ours.double().nan_to_num(), plain.cpu().double().nan_to_num()
                assert (ours - plain).norm() <= 1e-3 * plain.norm(), (ours, plain)
            else:
                assert ours.tolist() == plain.tolist(), (ours, plain)
    tile, dot = microkernel.microtile(torch.float32, host()), type(int8_dot.dot_for(host())).__name__.strip("_")
    return f"{len(results)} results, with a microtile of {tile.mr} by {tile.vectors} and the {dot} dot product of bytes"


def trained(device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 4)).to(device)
    optimizer, images = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), torch.randn(4, 3, 8, 8).to(device)
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), torch.arange(4).to(device)).backward()
        optimizer.step()
    return model


def check_training():
    torch.testing.assert_close(trained("cpu").state_dict(), trained("numpy").cpu().state_dict(), rtol=1e-4, atol=1e-5)
    return "three steps reach the weights of `numpy`"


def check_checkpoint():
    state = trained("cpu").state_dict()
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):  # the second replaces the first
            torch.save(state, path := Path(folder, "model.pt"))
        torch.testing.assert_close(torch.load(path), state, rtol=0, atol=0)
    return "it loads as it was saved"


def check_loader():
    loader = DataLoader(TensorDataset(torch.arange(6)), 3, num_workers=2)
    assert [batch.tolist() for (batch,) in loader] == [[0, 1, 2], [3, 4, 5]]
    shared = torch.zeros(2).share_memory_()
    child = multiprocessing.Process(target=torch.fill_, args=(shared, 7))
    child.start()
    child.join()
    assert shared.tolist() == [7, 7]
    return f"two workers and a shared tensor, by {multiprocessing.get_start_method()}"


if __name__ == "__main__":
    warnings.filterwarnings("error", ".*NumPy.*")  # that `cpu` has fallen back to it
    print(f"{platform.system()} {host().triple}, Python {platform.python_version()}, {torch.get_num_threads()} threads")
    for check in (check_kernels, check_training, check_checkpoint, check_loader):
        print(f"  {check.__name__.removeprefix('check_')}: {check()}", flush=True)
