# @package _global_
total_steps: 10_000_000
num_envs: 16
batch_size: 32
steps_per_update: 8
warmup_steps: 10_000
n_step: 5
lr: 2e-4
lr_schedule: {end: 0.1}
eval: {every: 250_000}
preset:
  standardize: true
  capacity: 1_000_000
  adam_eps: 1e-5
  target_period: 4000
  epsilon_end: 0.01
  epsilon_over: 100_000
