_target_: dqn.networks.auto
hidden: ${oc.select:preset.hidden,null}
layer_norm: ${oc.select:preset.layer_norm,true}
standardize: ${oc.select:preset.standardize,false}
pad_to_fit: true
