_target_: dqn.networks.LogisticHead
low: ${oc.select:preset.low,auto}
high: ${oc.select:preset.high,auto}
