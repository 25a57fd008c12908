# @package _global_
defaults:
  - override /replay: none

target:
  _target_: dqn.targets.Sarsa
