_target_: dqn.networks.ScalarHead
loss: ${oc.select:preset.loss,huber}
delta: 1.0
