_target_: dqn.target_sync.SoftAverage
tau: 0.02
