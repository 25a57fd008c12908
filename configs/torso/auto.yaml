_target_: dqn.networks.auto
hidden: ${oc.select:preset.hidden,null}
vector_hidden: ${oc.select:preset.vector_hidden,[128,128]}
layer_norm: ${oc.select:preset.layer_norm,true}
standardize: ${oc.select:preset.standardize,false}
pad_to_fit: true
boards: true
