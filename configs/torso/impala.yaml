# Espeholt et al., 2018.
_target_: dqn.networks.Impala
width: ${oc.select:preset.impala_width,1}
spectral_norm: ${oc.select:preset.spectral_norm,false}
pool: ${oc.select:preset.pool,null}
hidden: ${oc.select:preset.hidden,[256]}
layer_norm: ${oc.select:preset.layer_norm,true}
