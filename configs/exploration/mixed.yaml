defaults:
  - epsilon_greedy

_target_: dqn.exploration.Mixed
epsilon:  # auto falls to 0.02 over 20% of the run; docs/defaults.md has factored actions' values
  end: ${oc.select:preset.epsilon_end,auto}
  over: ${oc.select:preset.epsilon_over,auto}
longest: 50
held: auto  # 0.5, or as a rule 0 with factored actions
spell: 200
