# @package _global_
defaults:
  - override /optimizer: adam

env:
  _target_: dqn.envs.tensors.TensorEnv
  id: ???
  kwargs: {}
  final_obs: auto
  frame_stack: 1
  action_mask: auto
  mask_source: auto
  mask_layout: auto

# 2,000 ticks of 4,096 envs. dqn/config/composing/tensor_budget.py gives each `auto` its number.
total_steps: 8_192_000
num_envs: auto
steps_per_update: auto
batch_size: 512
gamma: 0.99
log_every: auto
preset: {rollout_steps: auto}
