_target_: dqn.networks.ImplicitHead
samples: ${oc.select:preset.samples,8}
eval_samples: ${oc.select:preset.eval_samples,64}
cosines: 64
kappa: ${oc.select:preset.kappa,0.0}
mean_weight: ${oc.select:preset.mean_weight,0.3}
