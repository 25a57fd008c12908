"""The private names of torch that graphs rely on. A release may take any of them away."""

import sys

import torch
from torch import nn

MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
WEIGHT_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
OPTIMIZER_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
GLOBAL_HOOKS = {
    "torch.nn.modules.module": tuple(f"_global{name}" for name in MODULE_HOOKS),
    "torch.optim.optimizer": ("_global_optimizer_pre_hooks", "_global_optimizer_post_hooks"),
}
_OPERATORS = (
    *("_to_copy", "_foreach_norm", "_foreach_add_", "_foreach_mul_"),
    *("_fused_adam_", "_fused_adamw_"),
)


def missing_name(optimizers: list[torch.optim.Optimizer]) -> str | None:
    """One that this torch lacks, if there is any."""
    needs: list[tuple[object, tuple[str, ...]]] = [
        (torch.ops.aten, _OPERATORS),
        (torch.ops.aten.add.Tensor, ("_schema", "_op")),
        (nn.Module(), (*MODULE_HOOKS, "_modules", "_parameters", "_buffers")),
        (torch.Tensor, WEIGHT_HOOKS),
        *((optimizer, OPTIMIZER_HOOKS) for optimizer in optimizers),
        *((sys.modules[module], hooks) for module, hooks in GLOBAL_HOOKS.items()),
    ]
    lacking = (name for owner, names in needs for name in names if not hasattr(owner, name))
    return next(lacking, None)
