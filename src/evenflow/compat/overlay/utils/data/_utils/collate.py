"""The home of `default_collate`, and of the table of types that it can be taught."""

from evenflow.utils.data._collation import (
    collate as collate,
    collate_tensor_fn as collate_tensor_fn,
    default_collate as default_collate,
    default_collate_fn_map as default_collate_fn_map,
    default_convert as default_convert,
)
