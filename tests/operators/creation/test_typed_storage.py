"""Storages and mapped files, against PyTorch."""

import io

import pytest
from harness import agree, both_refuse

import evenflow

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")


def test_a_storage_shares_its_tensors_memory():
    def program(torch):
        x = torch.arange(6.0)
        storage = x[2:].storage()
        before = storage.clone()
        storage[1] = 7
        again = torch.empty(0).set_(storage, 1, (2,), (2,))
        kinds = [isinstance(storage, kind) for kind in (torch.FloatStorage, torch.LongStorage, torch.TypedStorage)]
        made = torch.LongStorage([1, 2]).copy_(torch.LongStorage(2).fill_(3))
        facts = x.storage_type() is torch.FloatStorage, torch.is_storage(storage), storage.data_ptr() == x.data_ptr()
        return x, again, list(before), storage[-1], kinds, repr(made), facts

    agree(program)


def test_pytorch_opens_a_saved_storage():
    import torch

    evenflow.save(evenflow.arange(3).storage(), file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue())).tolist() == [0, 1, 2]


def test_only_a_shared_mapping_writes_to_its_file(tmp_path):
    def program(torch):
        path = str(tmp_path / torch.__name__)
        torch.from_file(path, True, 2, dtype=torch.int16).fill_(1)
        torch.from_file(path, False, 2, dtype=torch.int16).fill_(2)
        return torch.from_file(path, True, 2, dtype=torch.int16), (tmp_path / torch.__name__).read_bytes()

    agree(program)
    both_refuse(lambda torch: torch.from_file(str(tmp_path / "torch"), size=100))
    both_refuse(lambda torch: torch.from_file(str(tmp_path / "absent"), size=1))
