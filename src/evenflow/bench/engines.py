"""The inference engines that a model can be exported to, from PyTorch."""

from __future__ import annotations

import importlib
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from evenflow.bench.case import Step
from evenflow.runtime.shared.threads import get_num_threads

ENGINES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


def is_installed(engine: str) -> bool:
    return bool(find_spec(engine) and find_spec("onnx"))


def exported_step(engine: str, model: Any, input: Any, is_quantized: bool) -> Step:
    """A step that runs PyTorch's model in the engine, in float32 and on as many threads as evenflow has."""
    library, feed = importlib.import_module(engine), {"input": input.numpy()}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = str(Path(folder, "model.onnx"))
        importlib.import_module("torch.onnx").export(model, (input,), path, input_names=["input"], dynamo=False)
        if engine == "openvino":
            options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": get_num_threads()}
            compiled = library.Core().compile_model(path, "CPU", options | {"ENABLE_HYPER_THREADING": True})
            return lambda: compiled(feed)[0]
        if is_quantized:
            quantization = importlib.import_module("onnxruntime.quantization")
            quantization.quantize_dynamic(path, path, op_types_to_quantize=["MatMul"])
        settings = library.SessionOptions()
        settings.intra_op_num_threads = get_num_threads()
        session = library.InferenceSession(path, settings)
        return lambda: session.run(None, feed)[0]
