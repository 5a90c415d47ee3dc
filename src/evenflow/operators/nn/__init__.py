"""The functions behind neural network layers and losses."""
