_target_: dqn.networks.HLGaussHead
low: ${oc.select:preset.low,auto}
high: ${oc.select:preset.high,auto}
bins: ${oc.select:preset.atoms,51}
sigma: 0.75
