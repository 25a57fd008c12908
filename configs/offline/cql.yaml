# @package _global_
losses:
  cql:
    _target_: dqn.objectives.conservative.Conservative
    weight: 0.05
    temperature: 0.05
