# @package _global_
total_steps: 30_000
num_envs: 32
steps_per_update: 32
preset: {epsilon_start: 0.1, epsilon_end: 0.1}
