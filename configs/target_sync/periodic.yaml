_target_: dqn.target_sync.PeriodicCopy
period: ${oc.select:preset.target_period,auto}
