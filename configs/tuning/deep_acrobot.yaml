# @package _global_
total_steps: 320_000
num_envs: 32
batch_size: 128
steps_per_update: 32
n_step: 4
lr: 3e-3
# The space's bounds are far beyond the usual speeds, so rescaling would all but hide them.
encoder: {rescale: false}
preset:
  hidden: [128, 128]
  capacity: 50_000
  target_period: 250
  epsilon_end: 0.1
  epsilon_over: 10%
