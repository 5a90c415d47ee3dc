"""Tensors that move to other memory."""

from harness import agree


def test_growing_keeps_the_elements():
    agree(lambda torch: torch.arange(6)[2:].resize_(3, 3).view(-1)[:4].clone())


def test_set_shares_a_storage():
    def program(torch):
        source = torch.arange(6)
        torch.empty(0, dtype=torch.int64).set_(source.untyped_storage(), 1, (2, 2)).zero_()
        return source

    agree(program)
