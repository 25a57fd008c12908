# @package _global_
hindsight:
  _target_: dqn.replay.Hindsight
  share: 0.8
  goal_ends: auto
n_step: 1
preset:
  hidden: [256]
