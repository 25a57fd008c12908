# @package _global_
total_steps: 100_000
num_envs: 64
steps_per_update: 64
n_step: 1
lr: 3e-3
preset: {hidden: [64], loss: squared, target_period: 256, epsilon_end: 0.3}
