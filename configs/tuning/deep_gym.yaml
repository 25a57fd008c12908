# @package _global_
# For an env that nobody has tuned for. The batch is small because the observation may be an image.
total_steps: 200_000
num_envs: 16
batch_size: 64
steps_per_update: 16
n_step: 3
lr: 1e-3
preset: {target_period: 250}
