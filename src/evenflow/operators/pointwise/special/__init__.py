"""The special functions that few programs use, and that therefore load on first use."""
