"""The module that defines FSDP's wrapper, which libraries import to ask whether a model is wrapped."""

from evenflow.compat.placeholders import add_placeholders as _add_placeholders

_add_placeholders(__name__, "CPUOffload FullyShardedDataParallel ShardingStrategy")
