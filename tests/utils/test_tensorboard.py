"""`SummaryWriter` takes PyTorch's arguments, and the event files hold what was logged."""

import struct

import numpy as np
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData

import evenflow
from evenflow.utils.tensorboard import SummaryWriter


def logged(folder):
    """The step and the value under each tag. A record is a length, its checksum, an event and its checksum."""
    (path,) = folder.glob("events.*")
    rest, found = path.read_bytes(), {}
    while rest:
        (length,) = struct.unpack_from("<Q", rest)
        event, rest = Event.FromString(rest[12 : 12 + length]), rest[16 + length :]
        found |= {value.tag: (event.step, value) for value in event.summary.value}
    return found


def test_scalars_tensors_and_images(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        assert writer.get_logdir() == str(tmp_path)
        writer.add_scalar("plain", evenflow.tensor([1.5]), evenflow.tensor(2))
        writer.add_scalar("exact", 0.1, 3, new_style=True, double_precision=True)
        writer.add_tensor("grid", evenflow.arange(6).view(2, 3).t())
        writer.add_images("images", evenflow.ones(2, 3, 4, 4))
        writer.add_image_with_boxes("boxes", evenflow.ones(3, 8, 8), evenflow.tensor([[1, 1, 4, 4]]), 5, None, 2)
    found = logged(tmp_path)
    assert (found["plain"][0], found["plain"][1].simple_value) == (2, 1.5)
    assert np.frombuffer(found["exact"][1].tensor.tensor_content).tolist() == [0.1]
    grid = found["grid"][1].tensor
    assert [each.size for each in grid.tensor_shape.dim] == [3, 2]
    assert np.frombuffer(grid.tensor_content, np.int64).tolist() == [0, 3, 1, 4, 2, 5]
    assert found["images"][1].image.height == 4
    assert struct.unpack_from(">II", found["boxes"][1].image.encoded_image_string, 16) == (16, 16)  # PNG's header


def test_hyperparameters(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        settings = {"rate": evenflow.tensor(0.5), "kind": "a", "unset": None}
        writer.add_hparams(settings, {"loss": evenflow.tensor(2.0)}, {"kind": ["a", "b"]}, "first", 7)
    found = logged(tmp_path / "first")
    experiment, start = (
        HParamsPluginData.FromString(found[f"_hparams_/{tag}"][1].metadata.plugin_data.content)
        for tag in ("experiment", "session_start_info")
    )
    domains = {each.name: list(each.domain_discrete) for each in experiment.experiment.hparam_infos}
    assert domains == {"rate": [], "kind": ["a", "b"]}
    assert start.session_start_info.hparams["rate"].number_value == 0.5
    assert (found["loss"][0], found["loss"][1].simple_value) == (7, 2)
