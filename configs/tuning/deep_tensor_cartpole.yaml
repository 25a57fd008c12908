# @package _global_
total_steps: 4_096_000
num_envs: 4096
steps_per_update: 4096
n_step: 5
lr: 1e-2
eval: {every: 20%}
preset:
  hidden: [64, 64]
  target_period: 16_384
