_target_: torch.optim.RMSprop
alpha: 0.95
eps: 0.01
centered: true
