"""Queries about the CPU kernels."""


def get_cpu_capability() -> str:
    """The build of PyTorch whose answers evenflow gives, whatever the processor."""
    # torchvision asks this to learn whether `interpolate` takes uint8.
    return "AVX2"
