# @package _global_
total_steps: 80_000
num_envs: 32
steps_per_update: 32
n_step: 1
lr: 1e-2
dueling: none
preset: {hidden: [64], layer_norm: false, target_period: 1024, epsilon_end: 0.3, epsilon_over: 50%}
