"""Shared tensors and loaders under each way of starting a process.

Nothing here imports PyTorch, so that tools/check_install.py can run it on each Python that we claim.
"""

import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
from operator import methodcaller

import pytest

import evenflow as torch
from evenflow.utils.data import DataLoader, TensorDataset


@pytest.fixture(params=multiprocessing.get_all_start_methods())
def context(request):
    return multiprocessing.get_context(request.param)


def in_child(context, target, *arguments):
    child = context.Process(target=target, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_a_child_writes_to_the_shared_tensors_that_it_is_given(context):
    base, private = torch.zeros(2, 3), torch.zeros(1)
    column = base[:, 1].share_memory_()
    model = torch.nn.Linear(2, 1).share_memory().requires_grad_(False)
    # More tensors than a process can be given file descriptors.
    many = [torch.zeros(300).share_memory_() for _ in range(1100)]
    targets = [column, private, model.weight, *many]
    in_child(context, torch._foreach_copy_, targets, [torch.full_like(each, 7) for each in targets])
    assert base.is_shared() and base.tolist() == [[0, 7, 0]] * 2
    assert (private.item(), model.weight.tolist(), many[-1][-1].item()) == (0, [[7, 7]], 7)


def test_a_queue_shares_a_tensor_that_was_made_after_the_child(context):
    with context.Pool(1) as pool:
        shared = torch.zeros(1 << 19).share_memory_()
        returned = pool.apply(methodcaller("add_", 2), (shared[1:3],))
    returned += 1
    assert shared[:4].tolist() == [0, 3, 3, 0]


def test_a_tensor_outlives_its_sender_s_reference():
    sending, receiving = multiprocessing.Pipe()
    sending.send(torch.arange(1 << 18).share_memory_())
    gc.collect()
    assert receiving.recv()[-1] == (1 << 18) - 1


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
def test_a_forked_child_shares_memory_of_its_own():
    first = torch.zeros(1).share_memory_()
    context = multiprocessing.get_context("fork")
    may_write = context.Event()
    child = context.Process(target=lambda: may_write.wait() and torch.ones(1).share_memory_())
    child.start()
    second = torch.zeros(1).share_memory_()
    may_write.set()
    child.join()
    assert (child.exitcode, first.item(), second.item()) == (0, 0, 0)


def test_a_plain_pickle_of_a_shared_tensor_holds_its_own_elements():
    private = torch.arange(600).view(20, 30)
    shared = private.clone().share_memory_()
    for protocol in (2, 5):
        for view in (lambda x: x.T, lambda x: x[3, ::2]):
            assert pickle.dumps(view(shared), protocol) == pickle.dumps(view(private), protocol)


def test_workers_give_the_batches_of_the_main_process(context):
    def batches(**options):
        torch.manual_seed(0)
        loader = DataLoader(TensorDataset(torch.arange(10).share_memory_()), 3, True, **options)
        return [batch.tolist() for (batch,) in loader]

    assert batches(num_workers=2, multiprocessing_context=context) == batches()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, workers never were forked")
def test_a_script_from_before_python_3_14_needs_no_guard_and_no_pickling(tmp_path):
    (script := tmp_path / "old.py").write_text(
        "import multiprocessing, os, evenflow as torch\n"
        "multiprocessing.Lock()  # as tqdm does, which fixes the default method\n"
        "print(*torch.utils.data.DataLoader(range(4), 2, num_workers=2, collate_fn=lambda batch: sum(batch)))"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "1 5\n"


@pytest.mark.skipif(sys.platform != "linux", reason="it counts in /proc")
def test_shared_memory_is_given_back():
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(20):
        torch.zeros(1 << 19).share_memory_()
    assert len(os.listdir("/proc/self/fd")) <= before
