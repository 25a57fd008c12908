_target_: dqn.networks.CategoricalHead
low: ${oc.select:preset.low,auto}
high: ${oc.select:preset.high,auto}
atoms: ${oc.select:preset.atoms,51}
