_target_: dqn.replay.Prioritized
capacity: ${oc.select:preset.capacity,auto}
alpha: ${oc.select:preset.alpha,0.6}
beta:
  start: ${oc.select:preset.beta_start,0.4}
  end: ${oc.select:preset.beta_end,1.0}
  over: 100%
  after: 0
eps: 1e-6
uniform: ${oc.select:preset.uniform_share,0.0}
