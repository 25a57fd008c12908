"""Makes torch's optimizers without importing its compiler, which takes as long as torch itself.

Their methods are wrapped in guards against being compiled, and each guard imports the compiler.
dqn never compiles an optimizer, so the methods behind the guards will do.
"""

import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch.optim import Optimizer


def unguarded(make: Callable[..., Optimizer], *arguments: Any, **options: Any) -> Optimizer:
    """`make(*arguments, **options)`. A user's own class or function is called as it is."""
    kind: Any = getattr(make, "func", make)
    is_class = bool(inspect.isclass(kind))
    if not (is_class and kind.__module__.startswith(("torch.optim", "dqn."))):
        return make(*arguments, **options)
    names = ("add_param_group", "zero_grad", "state_dict", "load_state_dict")
    methods = {name: inspect.unwrap(getattr(kind, name)) for name in names}
    methods["step"] = Optimizer.profile_hook_step(torch.no_grad()(inspect.unwrap(kind.step)))
    optimizer = object.__new__(kind)
    for name, method in methods.items():
        setattr(optimizer, name, MethodType(method, optimizer))
    kind.__init__(optimizer, *arguments, **getattr(make, "keywords", {}) | options)
    return optimizer
