"""One record for each declared op. A module here lists those of the `evenflow.operators` module of its name."""

import importlib
import pkgutil

RECORDS = [
    record
    for module in pkgutil.walk_packages(__path__, f"{__name__}.")
    if not module.ispkg
    for record in importlib.import_module(module.name).RECORDS
]
