# AdamW with no decay of biases.
_target_: dqn.optimizers.matrix_decay.adamw_on_matrices
betas: [0.9, 0.999]
eps: ${oc.select:preset.adam_eps,1e-8}
weight_decay: 0.1
