# A residual network on patches. A stage is [channels, residual blocks].
_target_: dqn.networks.PatchResNet
patch: ${oc.select:preset.patch,4}
stages: ${oc.select:preset.stages,[[32,1],[64,1]]}
hidden: ${oc.select:preset.hidden,[256]}
layer_norm: ${oc.select:preset.layer_norm,true}
standardize: ${oc.select:preset.standardize,false}
