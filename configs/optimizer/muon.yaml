_target_: dqn.optimizers.Muon
momentum: 0.9
iterations: 3
size: 0.4
weight_decay: ${oc.select:preset.muon_decay,0.0}
eps: ${oc.select:preset.adam_eps,1e-5}
bfloat16: true
orthogonal: true
