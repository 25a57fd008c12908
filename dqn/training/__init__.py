"""The loop and its callbacks, graph capture, and evaluation."""
