"""Make `import torch` give evenflow in this environment, and make installers take PyTorch as installed."""

from __future__ import annotations

import argparse
import sys

from evenflow.version import PYTORCH_RELEASE, TORCH_VERSION


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no options."""


def execute(arguments: argparse.Namespace) -> int:
    from evenflow.compat import link

    try:
        link.link()
    except (link.LinkError, OSError) as error:
        sys.exit(f"evenflow link: {error}")
    print(f"Linked torch {TORCH_VERSION} in {sys.prefix}: `import torch` now gives evenflow.")
    if not link.pip_keeps_link():
        print(f"So that pip never replaces the link, add this to [install] in {link.PIP_CONFIG}:\n{link.PIP_SETTING}")
    print(f"With uv, add torch=={PYTORCH_RELEASE} to what you install, so that it never replaces the link.")
    return 0
