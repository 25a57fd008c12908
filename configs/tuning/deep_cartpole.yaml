# @package _global_
total_steps: 80_000
num_envs: 64
batch_size: 64
steps_per_update: 64
# The cart takes hundreds of steps to drift off the track, which a gamma of 0.99 hardly sees.
gamma: 0.998
n_step: 24
lr: 1e-2
eval: {every: 20%}
preset:
  hidden: [64, 64]
  capacity: 100_000
  target_period: 500
  epsilon_end: 0.1
  epsilon_over: 10%
