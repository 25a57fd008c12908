_target_: dqn.networks.LogisticHead
low: ${oc.select:preset.low,0.0}
high: ${oc.select:preset.high,1.0}
