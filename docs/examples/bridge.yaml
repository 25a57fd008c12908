# The short way to the goal crosses a bridge that may give way; the long way is safe.
gamma: 1
start: home
terminal: [goal]
grid:
  - [hill, ridge, slope]
  - [path, ., steps]
  - [home, bridge, goal]
transitions:
  home:
    up: {to: path, reward: -1}
    right: {to: bridge, reward: -1}
  bridge:
    left: {to: home, reward: -1}
    right:
      - {to: goal, p: 0.7, reward: 10}
      - {end: true, p: 0.3, reward: -10}
  path:
    up: {to: hill, reward: -1}
    down: {to: home, reward: -1}
  hill:
    right: {to: ridge, reward: -1}
  ridge:
    right: {to: slope, reward: -1}
  slope:
    down: {to: steps, reward: -1}
  steps:
    down: {to: goal, reward: 10}
