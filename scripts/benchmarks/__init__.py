"""The sides that `scripts/benchmark.py` compares, each measured in a process of its own."""
