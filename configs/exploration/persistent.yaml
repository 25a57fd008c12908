defaults:
  - epsilon_greedy

_target_: dqn.exploration.Persistent
longest: 50
