"""The module that defines FSDP's wrapper, which libraries import to ask whether a model is wrapped."""

from evenflow.compat.overlay.distributed.fsdp import (
    CPUOffload as CPUOffload,
    FullyShardedDataParallel as FullyShardedDataParallel,
    ShardingStrategy as ShardingStrategy,
)
