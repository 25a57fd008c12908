defaults:
  - override /replay: none

_target_: dqn.targets.Sarsa
