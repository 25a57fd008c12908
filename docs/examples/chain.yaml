# One action goes on and the other ends the game. A random player is paid once in 256 episodes.
gamma: 0.9
transitions:
  s0: {a: {to: s1}, b: {end: true}}
  s1: {a: {end: true}, b: {to: s2}}
  s2: {a: {to: s3}, b: {end: true}}
  s3: {a: {end: true}, b: {to: s4}}
  s4: {a: {to: s5}, b: {end: true}}
  s5: {a: {end: true}, b: {to: s6}}
  s6: {a: {to: s7}, b: {end: true}}
  s7: {a: {end: true}, b: {end: true, reward: 1}}
