_target_: torch.optim.Adam
betas: [0.9, 0.999]
eps: ${oc.select:preset.adam_eps,1e-5}
weight_decay: 0.0
