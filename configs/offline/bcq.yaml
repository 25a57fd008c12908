# @package _global_
action_filter:
  _target_: dqn.networks.batch_constrained.BatchConstrained
  threshold: 0.3
