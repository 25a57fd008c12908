_target_: dqn.target_sync.SoftAverage
tau: ${oc.select:preset.target_tau,0.02}
