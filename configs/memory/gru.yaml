# @package _global_
memory:
  _target_: dqn.networks.GRU
  size: 64

batch_size: 512
steps_per_update: 96
n_step: 4
