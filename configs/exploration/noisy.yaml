_target_: dqn.noisy.Noisy
sigma: ${oc.select:preset.sigma,0.5}
epsilon:
  start: ${oc.select:preset.noisy_epsilon_start,0.0}
  end: 0.0
  over: ${oc.select:preset.epsilon_over,20%}
  after: ${oc.select:preset.epsilon_after,0}
