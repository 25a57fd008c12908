_target_: dqn.networks.MLP
hidden: ${oc.select:preset.hidden,[128,128]}
layer_norm: ${oc.select:preset.layer_norm,true}
