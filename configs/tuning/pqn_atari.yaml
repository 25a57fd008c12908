# @package _global_
# The authors' settings (experiment=pqn), for a fifth of their steps.
total_steps: 10_000_000
num_envs: 128
batch_size: 128
steps_per_update: 64
lr: 2.5e-4
lr_schedule: {end: 1.0}
preset:
  rollout_steps: 4096
  lambda: 0.65
  loss: squared
  adam_eps: 1e-8
  epsilon_end: 0.001
  epsilon_over: 10%
