_target_: dqn.exploration.Boltzmann
temperature:
  start: 1.0
  end: 0.05
  over: ${oc.select:preset.epsilon_over,20%}
  after: 0
