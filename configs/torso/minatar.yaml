# Young and Tian, 2019. A convolution is [channels, kernel, stride].
_target_: dqn.networks.ConvNet
convolutions: [[16, 3, 1]]
hidden: ${oc.select:preset.hidden,[128]}
layer_norm: ${oc.select:preset.layer_norm,true}
standardize: ${oc.select:preset.standardize,false}
