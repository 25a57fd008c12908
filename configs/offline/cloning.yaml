# @package _global_
# Only the cloned policy's likeliest action is allowed, so the values have no say.
action_filter:
  _target_: dqn.networks.batch_constrained.BatchConstrained
  threshold: 1.0
