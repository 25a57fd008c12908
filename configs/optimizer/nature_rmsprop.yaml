# The published eps of 0.01 is for a loss summed over 32 transitions; ours is their mean.
_target_: dqn.optimizers.CentredRMSprop
decay: 0.95
eps: ${oc.select:preset.rmsprop_eps,9.765625e-6}
