"""Where PyTorch keeps `AdamW`."""

from evenflow.optim.adam import AdamW as AdamW
