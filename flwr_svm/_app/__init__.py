"""The ready-made Flower app that `flwr run .` starts."""
