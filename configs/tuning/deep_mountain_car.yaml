# @package _global_
total_steps: 160_000
num_envs: 32
batch_size: 128
steps_per_update: 32
n_step: 5
lr: 4e-3
preset:
  hidden: [64, 64]
  loss: squared
  target_period: 500
  epsilon_end: 0.02
  epsilon_over: 40%
