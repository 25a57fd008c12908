_target_: dqn.exploration.Noisy
sigma: ${oc.select:preset.sigma,0.5}
# Random actions at first. Without them, values that soon dwarf the noise can lock in one action.
epsilon:
  start: ${oc.select:preset.noisy_epsilon_start,1.0}
  end: 0.0
  over: ${oc.select:preset.epsilon_over,20%}
  after: ${oc.select:preset.epsilon_after,0}
per_batch: ${oc.select:preset.noise_per_batch,false}
truncate: ${oc.select:preset.noise_truncate,null}
last_bias: ${oc.select:preset.noise_last_bias,true}
