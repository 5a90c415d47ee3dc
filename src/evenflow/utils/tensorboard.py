"""TensorBoard logs, written by tensorboardX."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from evenflow.core.containers import with_items
from evenflow.core.dtypes import widened
from evenflow.engine.tensor import Tensor

try:
    import tensorboardX
    from tensorboardX import summary
    from tensorboardX.proto import plugin_hparams_pb2, summary_pb2, tensor_pb2
except ModuleNotFoundError as error:
    error.add_note("TensorBoard logs need tensorboardX: pip install tensorboardX")
    raise


_TYPE_NAMES = {"float32": "float", "float64": "double"}  # where TensorFlow's differ from NumPy's


def _as_arrays(value: object) -> Any:
    if isinstance(value, dict):
        return with_items(value, [_as_arrays(each) for each in value.values()])
    if isinstance(value, list) and any(isinstance(each, Tensor) for each in value):
        return list(map(_as_arrays, value))
    return value.to(widened(value.dtype)).numpy(force=True) if isinstance(value, Tensor) else value


def _taking_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method to pass it NumPy arrays: tensorboardX recognises tensors by class name, but takes any array."""

    @functools.wraps(method)
    def call(*args: object, **kwargs: object) -> Any:
        return method(*map(_as_arrays, args), **_as_arrays(kwargs))

    return call


def _tensor_summary(tag: str, array: Any, plugin: str) -> Any:
    """A summary that holds a whole array, for one of TensorBoard's dashboards."""
    stored = tensor_pb2.TensorProto(dtype=f"DT_{_TYPE_NAMES.get(array.dtype.name, array.dtype.name).upper()}")
    stored.tensor_content = array.tobytes()
    for size in array.shape:
        stored.tensor_shape.dim.add(size=size)
    metadata = summary_pb2.SummaryMetadata(plugin_data={"plugin_name": plugin})
    return summary_pb2.Summary(value=[{"tag": tag, "tensor": stored, "metadata": metadata}])


def _add_domains(experiment: Any, domains: Mapping[str, Sequence[Any]]) -> None:
    """List the values that each hyperparameter can take, in the summary that describes an experiment."""
    plugin_data = experiment.value[0].metadata.plugin_data
    content = plugin_hparams_pb2.HParamsPluginData.FromString(plugin_data.content)
    for described in content.experiment.hparam_infos:
        described.domain_discrete.extend(domains.get(described.name, ()))
    plugin_data.content = content.SerializeToString()


class SummaryWriter(tensorboardX.SummaryWriter):  # type: ignore[misc]
    """Writes scalars, histograms, images and text to event files in `log_dir`.

    The methods have PyTorch's parameters. tensorboardX's own can be given by keyword.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
        **options: Any,
    ) -> None:
        folder = log_dir or options.pop("logdir", None)
        super().__init__(
            folder and os.fspath(folder), comment, purge_step, max_queue, flush_secs, filename_suffix, **options
        )
        self.log_dir: str = self.logdir

    def get_logdir(self) -> str:
        """The folder of the event files."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
        **options: Any,
    ) -> None:
        """Log one number. With `new_style` it is stored as a tensor, which can have `double_precision`."""
        value, step = _as_arrays(scalar_value), None if global_step is None else int(global_step)
        if new_style:
            number = np.asarray(value, np.float64 if double_precision else np.float32).reshape(())
            self._get_file_writer().add_summary(_tensor_summary(tag, number, "scalars"), step, walltime, **options)
        else:
            super().add_scalar(tag, value, step, walltime, **options)

    def add_tensor(
        self, tag: str, tensor: Tensor, global_step: int | None = None, walltime: float | None = None
    ) -> None:
        """Log all the elements of a tensor."""
        self._get_file_writer().add_summary(_tensor_summary(tag, _as_arrays(tensor), "tensor"), global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
        run_name: str | None = None,
        global_step: int | None = None,
        *,
        name: str | None = None,
    ) -> None:
        """Log settings and the metrics that they gave, in the subfolder `run_name` or one named after the time."""
        if not (isinstance(hparam_dict, dict) and isinstance(metric_dict, dict)):
            raise TypeError("add_hparams: `hparam_dict` and `metric_dict` must be dicts")
        given = {
            key: value.item() if isinstance(value, Tensor) else value
            for key, value in hparam_dict.items()
            if value is not None
        }
        experiment, *session = summary.hparams(given, metric_dict)
        _add_domains(experiment, hparam_domain_discrete or {})
        with SummaryWriter(os.path.join(self.log_dir, run_name or name or str(time.time()))) as run:
            for part in (experiment, *session):
                run.file_writer.add_summary(part, global_step)
            for tag, value in metric_dict.items():
                run.add_scalar(tag, value, global_step)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Sequence[str] | None = None,
    ) -> None:
        """Log an image with a labelled box drawn for each row `(left, top, right, bottom)`."""
        image, boxes = _as_arrays(img_tensor), _as_arrays(box_tensor)
        super().add_image_with_boxes(tag, image, boxes, global_step, walltime, dataformats, labels, rescale=rescale)

    def add_onnx_graph(self, prototxt: str) -> None:
        """Log the graph of an ONNX file."""
        super().add_onnx_graph(prototxt)

    def add_graph(self, *args: object, **kwargs: object) -> None:
        """Raise NotImplementedError."""
        raise NotImplementedError("add_graph: it needs a traced model, and evenflow does not trace")


for _name, _method in vars(tensorboardX.SummaryWriter).items():
    if _name.startswith("add_") and _name not in vars(SummaryWriter):
        setattr(SummaryWriter, _name, _taking_tensors(_method))
