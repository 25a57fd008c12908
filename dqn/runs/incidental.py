"""The keys of a config that say where and how a run is carried out, and not what it learns."""

from dqn.runs import CHANGEABLE

# A sweep's fingerprints leave these out, so a change here can cost old sweeps their folders.
INCIDENTAL = {*CHANGEABLE, "run_dir", "env.threads", "env.workers", "eval.clip_steps"}
INCIDENTAL |= {"choices.tuning"}  # It follows from the learner and the env.
INCIDENTAL -= {"total_steps", "deterministic", "stop_at_return"}
