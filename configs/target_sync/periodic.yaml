_target_: dqn.target_sync.PeriodicCopy
period: ${oc.select:preset.target_period,auto}  # auto is preset.updates_per_target updates, or 8
