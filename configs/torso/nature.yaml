# Mnih et al., 2015. A convolution is [channels, kernel, stride].
_target_: dqn.networks.ConvNet
convolutions: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
hidden: ${oc.select:preset.hidden,[512]}
layer_norm: ${oc.select:preset.layer_norm,true}
standardize: ${oc.select:preset.standardize,false}
pad_to_fit: true
pad_same: ${oc.select:preset.pad_same,false}
