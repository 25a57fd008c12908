# @package _global_
total_steps: 800_000
n_step: 4
preset: {hidden: [256, 128], layer_norm: false, target_period: 500, capacity: 300_000}
