"""Fully sharded data parallelism."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(
    __name__,
    "CPUOffload CPUOffloadPolicy FSDPModule FullyShardedDataParallel MixedPrecisionPolicy ShardingStrategy fully_shard",
)
