"""Tensors that move to other memory."""

import multiprocessing

from harness import agree

import evenflow


def test_a_forked_process_writes_to_shared_memory():
    base = evenflow.zeros(2, 3)
    row = base[1].share_memory_()
    child = multiprocessing.get_context("fork").Process(target=row.fill_, args=(7,))
    child.start()
    child.join()
    assert base.is_shared()
    assert base.tolist() == [[0] * 3, [7] * 3]


def test_growing_keeps_the_elements():
    agree(lambda torch: torch.arange(6)[2:].resize_(3, 3).view(-1)[:4].clone())


def test_set_shares_a_storage():
    def program(torch):
        source = torch.arange(6)
        torch.empty(0, dtype=torch.int64).set_(source.untyped_storage(), 1, (2, 2)).zero_()
        return source

    agree(program)


def test_pinning_changes_nothing():
    tensor = evenflow.ones(2)
    assert tensor.pin_memory() is tensor
