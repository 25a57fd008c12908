# A robot collects cans. Searching pays more than waiting, but drains its battery.
gamma: 0.9
start: high
transitions:
  high:
    search:
      - {to: high, p: 2/3, reward: 3}
      - {to: low, p: 1/3, reward: 3}
    wait: {to: high, reward: 1}
  low:
    search:
      - {to: low, p: 0.5, reward: 3}
      - {to: high, p: 0.5, reward: -3}  # It ran flat and was carried home.
    wait: {to: low, reward: 1}
    recharge: {to: high}
