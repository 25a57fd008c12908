"""The keys of a config that say where and how a run is carried out, and not what it learns."""

INCIDENTAL = {
    *("run_dir", "device", "threads", "cuda_graphs", "checkpoint_every", "log_every"),
    *("env.threads", "env.workers", "eval.clip_steps"),
}
