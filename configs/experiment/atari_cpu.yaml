# @package _global_
# A small network on a screen of half the usual width, for a laptop.
defaults:
  - override /env: atari
  - override /torso: small
  - override /replay: prioritized

env: {screen_size: 42}
total_steps: 2_000_000
num_envs: 16
batch_size: 64
steps_per_update: 16
warmup_steps: 10_000
n_step: 5
lr: 5e-4
lr_schedule: {end: 0.0}
eval: {every: 250_000}
preset: {capacity: 100_000, alpha: 0.5, adam_eps: 1e-5, target_period: 4000, epsilon_over: 50_000}
