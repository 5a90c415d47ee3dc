"""The home of `default_collate`."""

from evenflow.utils.data import default_collate as default_collate, default_convert as default_convert
