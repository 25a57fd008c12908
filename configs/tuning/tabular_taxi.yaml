# @package _global_
total_steps: 120_000
lr: 1.0
preset: {initial_value: 20.0, epsilon_start: 0.2, epsilon_end: 0.1}
