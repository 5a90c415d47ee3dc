"""Settings that programs assign. Nothing reads them."""
