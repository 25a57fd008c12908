# @package _global_
total_steps: 200_000
lr: 1.0
lr_schedule: {end: 1.0}
preset: {visit_power: 0.9}
