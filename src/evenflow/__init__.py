"""A small tensor library that runs PyTorch programs and gives PyTorch's answers: `import evenflow as torch`."""

import os as _os
import typing as _typing
from math import e as e, inf as inf, nan as nan, pi as pi

from evenflow import operators as _operators  # noqa: F401  (it fills the registry, which the namespaces below read)

# isort: split
from evenflow import (
    _foreach_names,
    _moved,
    autograd as autograd,
    backends as backends,
    linalg as linalg,
    random as random,
    return_types as return_types,
    special as special,
    version as _version,
)
from evenflow.autograd.anomaly_mode import is_anomaly_enabled as is_anomaly_enabled
from evenflow.core import devices as _devices, dtypes as _dtypes, strides as _strides
from evenflow.core.checking import CheckError as CheckError
from evenflow.core.devices import OutOfMemoryError as OutOfMemoryError
from evenflow.core.dtypes import finfo as finfo, iinfo as iinfo
from evenflow.core.namespaces import serve_lazily as _serve_lazily
from evenflow.core.promotion import can_cast as can_cast, promote_types as promote_types
from evenflow.core.settings import (
    are_deterministic_algorithms_enabled as are_deterministic_algorithms_enabled,
    get_deterministic_debug_mode as get_deterministic_debug_mode,
    get_float32_matmul_precision as get_float32_matmul_precision,
    init_num_threads as init_num_threads,
    is_deterministic_algorithms_warn_only_enabled as is_deterministic_algorithms_warn_only_enabled,
    is_warn_always_enabled as is_warn_always_enabled,
    set_deterministic_debug_mode as set_deterministic_debug_mode,
    set_float32_matmul_precision as set_float32_matmul_precision,
    set_flush_denormal as set_flush_denormal,
    set_warn_always as set_warn_always,
    use_deterministic_algorithms as use_deterministic_algorithms,
)
from evenflow.core.shapes import Size as Size
from evenflow.engine.autograd.grad_mode import (
    enable_grad as enable_grad,
    inference_mode as inference_mode,
    is_grad_enabled as is_grad_enabled,
    is_inference_mode_enabled as is_inference_mode_enabled,
    no_grad as no_grad,
    set_grad_enabled as set_grad_enabled,
)
from evenflow.engine.dispatch import publishing as _publishing, registry as _registry
from evenflow.engine.dispatch.checked_mode import checked as checked
from evenflow.engine.generator import Generator as Generator, default_generator as default_generator
from evenflow.engine.tensor import Tensor as Tensor
from evenflow.operators.creation.storage import UntypedStorage as UntypedStorage
from evenflow.operators.shape.legacy_types import legacy_type as _legacy_type, typename as typename
from evenflow.random import (
    get_rng_state as get_rng_state,
    initial_seed as initial_seed,
    manual_seed as manual_seed,
    seed as seed,
    set_rng_state as set_rng_state,
)
from evenflow.runtime.shared.threads import (
    get_num_interop_threads as get_num_interop_threads,
    get_num_threads as get_num_threads,
    set_num_interop_threads as set_num_interop_threads,
    set_num_threads as set_num_threads,
)

if _typing.TYPE_CHECKING:
    from evenflow import (
        accelerator as accelerator,
        amp as amp,
        ao as ao,
        compiler as compiler,
        cpu as cpu,
        cuda as cuda,
        distributed as distributed,
        distributions as distributions,
        fft as fft,
        func as func,
        hub as hub,
        jit as jit,
        library as library,
        mps as mps,
        nn as nn,
        ops as ops,
        optim as optim,
        overrides as overrides,
        parity as parity,
        profiler as profiler,
        quantization as quantization,
        serialization as serialization,
        signal as signal,
        sparse as sparse,
        testing as testing,
        utils as utils,
        xpu as xpu,
    )
    from evenflow._functions import *  # noqa: F403
    from evenflow.accelerator import get_device_module as get_device_module
    from evenflow.amp import GradScaler as GradScaler, autocast as autocast, is_autocast_enabled as is_autocast_enabled
    from evenflow.amp.autocast_mode import (
        autocast_decrement_nesting as autocast_decrement_nesting,
        autocast_increment_nesting as autocast_increment_nesting,
        clear_autocast_cache as clear_autocast_cache,
        get_autocast_cpu_dtype as get_autocast_cpu_dtype,
        get_autocast_dtype as get_autocast_dtype,
        get_autocast_gpu_dtype as get_autocast_gpu_dtype,
        is_autocast_cache_enabled as is_autocast_cache_enabled,
        is_autocast_cpu_enabled as is_autocast_cpu_enabled,
        set_autocast_cache_enabled as set_autocast_cache_enabled,
        set_autocast_cpu_dtype as set_autocast_cpu_dtype,
        set_autocast_cpu_enabled as set_autocast_cpu_enabled,
        set_autocast_dtype as set_autocast_dtype,
        set_autocast_enabled as set_autocast_enabled,
        set_autocast_gpu_dtype as set_autocast_gpu_dtype,
    )
    from evenflow.compiler import compile as compile
    from evenflow.engine.streams import Event as Event, Stream as Stream
    from evenflow.func import vmap as vmap
    from evenflow.func._control import cond as cond
    from evenflow.nn.functional import adaptive_avg_pool1d as adaptive_avg_pool1d, avg_pool1d as avg_pool1d
    from evenflow.serialization import load as load, save as save

_serve_lazily(
    __name__,
    "nn",
    "optim",
    accelerator=["get_device_module"],
    amp=["GradScaler", "autocast", "is_autocast_enabled"],
    compiler=["_assert", "compile"],
    func=["vmap"],
    serialization=["load", "save"],
    storage=[
        *("TypedStorage", "BoolStorage", "ByteStorage", "CharStorage", "ShortStorage", "IntStorage", "LongStorage"),
        *("HalfStorage", "BFloat16Storage", "FloatStorage", "DoubleStorage"),
        *("ComplexFloatStorage", "ComplexDoubleStorage"),
    ],
    **{"engine.streams": ["Event", "Stream"]},
    **{"optim._foreach": _foreach_names.NAMES},
    **{"func._control": ["cond"], "nn.functional": ["adaptive_avg_pool1d", "avg_pool1d"]},
    **{
        "amp.autocast_mode": [
            "autocast_decrement_nesting",
            "autocast_increment_nesting",
            "clear_autocast_cache",
            "get_autocast_cpu_dtype",
            "get_autocast_dtype",
            "get_autocast_gpu_dtype",
            "is_autocast_cache_enabled",
            "is_autocast_cpu_enabled",
            "set_autocast_cache_enabled",
            "set_autocast_cpu_dtype",
            "set_autocast_cpu_enabled",
            "set_autocast_dtype",
            "set_autocast_enabled",
            "set_autocast_gpu_dtype",
        ]
    },
)

__version__ = _version.Version(_version.__version__)

device = _devices.Device
dtype = _dtypes.DType
layout = _strides.Layout
memory_format = _strides.MemoryFormat

bool = _dtypes.bool_
uint8 = _dtypes.uint8
int8 = _dtypes.int8
int16 = short = _dtypes.int16
int32 = int = _dtypes.int32
int64 = long = _dtypes.int64
float16 = half = _dtypes.float16
bfloat16 = _dtypes.bfloat16
float32 = float = _dtypes.float32
float64 = double = _dtypes.float64
complex32 = chalf = _dtypes.complex32
complex64 = cfloat = _dtypes.complex64
complex128 = cdouble = _dtypes.complex128
qint8 = _dtypes.qint8
uint16, uint32, uint64 = _dtypes.WIDE_UNSIGNED
float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, float8_e8m0fnu = _dtypes.FLOAT8

BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor = map(_legacy_type, _dtypes.INTEGRAL)
HalfTensor, BFloat16Tensor, FloatTensor, DoubleTensor = map(_legacy_type, _dtypes.FLOATS)

newaxis = None
strided = layout.strided
sparse_coo = layout.sparse_coo
contiguous_format = memory_format.contiguous_format
channels_last = memory_format.channels_last
channels_last_3d = memory_format.channels_last_3d
preserve_format = memory_format.preserve_format

_publishing.serve_ops(__name__, _registry.FUNCTION)
_moved.install()

# Every rank of an MPI job has to take its share of the cores, and to tell the others when it exits.
if {"MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"} & _os.environ.keys():
    from evenflow import distributed as distributed
