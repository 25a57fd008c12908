# @package _global_
defaults:
  - tensor

env:
  id: dqn.envs.tensors:TensorCartPole
