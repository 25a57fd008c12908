# @package _global_
total_steps: 200_000
num_envs: 64
steps_per_update: 64
batch_size: 256
n_step: 1
lr: 2e-2
dueling: none
preset: {hidden: [64], layer_norm: false, target_period: 3072, epsilon_end: 0.3, epsilon_over: 40%}
