_target_: dqn.networks.ScalarHead
loss: ${oc.select:preset.loss,squared}
delta: 1.0
clip_weighted: ${oc.select:preset.clip_weighted,false}
