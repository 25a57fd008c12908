# @package _global_
# rainbow_cartpole cut down to 1,000 updates, so that ten seeds of every `without` take minutes.
defaults:
  - rainbow_cartpole

total_steps: 64_000
num_envs: 64
batch_size: 64
steps_per_update: 64
eval: {every: 10%, episodes: 5}
preset: {atoms: 21, low: 0, high: 100}
