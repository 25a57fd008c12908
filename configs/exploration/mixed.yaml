defaults:
  - epsilon_greedy

_target_: dqn.exploration.Mixed
longest: 50
held: 0.5
spell: 200
