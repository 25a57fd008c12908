# @package _global_
total_steps: 1_500_000
num_envs: 128
batch_size: 128
steps_per_update: 128
warmup_steps: 5000
n_step: 3
lr: 2e-3
preset: {target_period: 4000, epsilon_end: 0.01, epsilon_over: 50_000}
