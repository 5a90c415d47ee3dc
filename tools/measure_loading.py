"""Print the rise in resident memory when transformers loads a published model, and first runs it. Linux only.

usage: [evenflow run] measure_loading.py [MODEL]
"""

import re
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download


def resident() -> tuple[float, ...]:
    """In MB: the process's own pages, those of mapped files, and the peak of their sum."""
    status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
    return tuple(int(status[name]) * 1024 / 1e6 for name in ("RssAnon", "RssFile", "VmHWM"))


def main() -> None:
    # transformers imports torchvision if it can, and its extension may not load beside PyTorch's CPU build.
    sys.modules["torchvision"] = None
    import transformers

    name = sys.argv[1] if sys.argv[1:] else "openai-community/gpt2"
    size = Path(hf_hub_download(name, "model.safetensors")).stat().st_size
    print(f"{torch.__name__}: {name}, a file of {size / 1e6:.0f} MB")
    # This imports the model's code, which is then not counted.
    architecture = transformers.MODEL_MAPPING[type(transformers.AutoConfig.from_pretrained(name))]
    own_before, mapped_before, _ = resident()

    def report(stage: str) -> None:
        own, mapped, peak = resident()
        print(f"{stage}: own +{own - own_before:.0f} MB, mapped +{mapped - mapped_before:.0f} MB", end="")
        print(f", peak +{peak - own_before - mapped_before:.0f} MB")

    model = architecture.from_pretrained(name)
    report("loaded")
    with torch.no_grad():
        model(torch.arange(8)[None])
    report("after a forward pass on 8 tokens")


if __name__ == "__main__":
    main()
