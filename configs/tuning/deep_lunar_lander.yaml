# @package _global_
total_steps: 320_000
num_envs: 32
batch_size: 128
steps_per_update: 32
n_step: 6
gamma: 0.995
lr: 3e-3
# The space's bounds are ten times the usual speeds, so rescaling would all but hide them.
encoder: {rescale: false}
preset:
  hidden: [128, 128]
  capacity: 100_000
  target_period: 1000
  epsilon_end: 0.05
  epsilon_over: 15%
