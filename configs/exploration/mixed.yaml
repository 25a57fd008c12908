defaults:
  - epsilon_greedy

_target_: dqn.exploration.Mixed
longest: 50
held: auto  # 0.5, or 0 with factored actions
spell: 200
