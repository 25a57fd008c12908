_target_: dqn.exploration.EpsilonGreedy
epsilon:
  start: ${oc.select:preset.epsilon_start,1.0}
  end: ${oc.select:preset.epsilon_end,0.02}
  over: ${oc.select:preset.epsilon_over,20%}
  after: ${oc.select:preset.epsilon_after,0}
