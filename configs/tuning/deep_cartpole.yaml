# @package _global_
total_steps: 128_000
num_envs: 32
batch_size: 128
steps_per_update: 32
n_step: 10
lr: 2e-3
preset: {hidden: [64, 64], target_period: 1000, epsilon_end: 0.02}
