# @package _global_
total_steps: 100_000
lr: 0.2
preset: {epsilon_end: 0.3, target_period: 128}
