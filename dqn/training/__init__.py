"""The loop, and what surrounds it: capture, evaluation, logs and checkpoints."""
