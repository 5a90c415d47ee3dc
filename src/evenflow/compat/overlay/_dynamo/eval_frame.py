"""The home of the class that `compile` wraps a module in."""

from evenflow.compiler import OptimizedModule as OptimizedModule
