# @package _global_
# A small network for a laptop.
defaults:
  - override /env: atari
  - override /torso: data_efficient

total_steps: 2_000_000
num_envs: 16
batch_size: 32
steps_per_update: 8
warmup_steps: 10_000
n_step: 10
lr: 3e-4
preset: {capacity: 200_000, target_period: 4000, epsilon_over: 100_000}
