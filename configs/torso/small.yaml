# For 42×42 screens. A convolution is [channels, kernel, stride].
_target_: dqn.networks.ConvNet
convolutions: [[16, 6, 3], [32, 3, 2]]
hidden: ${oc.select:preset.hidden,[256]}
layer_norm: ${oc.select:preset.layer_norm,true}
standardize: ${oc.select:preset.standardize,false}
pad_to_fit: true
