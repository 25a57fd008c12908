# @package _global_
total_steps: 3_000_000
num_envs: 256
batch_size: 256
steps_per_update: 256
lr: 3e-3
preset:
  rollout_steps: 4096
  lambda: 0.7
  epsilon_end: 0.01
  epsilon_over: 100_000
