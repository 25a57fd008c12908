# van Hasselt et al., 2019. A convolution is [channels, kernel, stride].
_target_: dqn.networks.ConvNet
convolutions: [[32, 5, 5], [64, 5, 5]]
hidden: ${oc.select:preset.hidden,[256]}
layer_norm: ${oc.select:preset.layer_norm,true}
standardize: ${oc.select:preset.standardize,false}
pad_to_fit: false # as published, it leaves out 9 of 84 rows and columns
