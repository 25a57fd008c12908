# @package _global_
env:
  _target_: dqn.envs.tensors.TensorEnv
  id: ???
  kwargs: {}
  final_obs: auto
  frame_stack: 1
  action_mask: auto
  mask_source: auto
  mask_layout: auto
