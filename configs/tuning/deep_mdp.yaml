# @package _global_
total_steps: 60_000
num_envs: 32
steps_per_update: 32
n_step: 1
lr: 3e-3
preset: {hidden: [64], target_period: 128, epsilon_end: 0.2}
