import pytest
from harness import agree, both_refuse


@pytest.mark.parametrize(
    "expression", ["size[1:]", "size + (4,)", "(1,) + size", "size * 2", "size.numel()", "size[-1]"]
)
def test_a_size_stays_a_size(expression):
    agree(lambda torch: repr(eval(expression, {"size": torch.Size(torch.tensor([2, 3]))})))


def test_a_size_holds_integers_only():
    both_refuse(lambda torch: torch.Size([1.5]))
