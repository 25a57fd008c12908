_target_: dqn.networks.QuantileHead
quantiles: ${oc.select:preset.quantiles,32}
kappa: ${oc.select:preset.kappa,0.0}
mean_weight: ${oc.select:preset.mean_weight,1.0}
