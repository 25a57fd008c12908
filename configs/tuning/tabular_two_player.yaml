# @package _global_
total_steps: 500_000
lr: 1.0
# A table knows nothing of a position that it has not met.
preset: {epsilon_end: 0.8}
