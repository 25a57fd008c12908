# A corridor with 4 actions, of which 2 do nothing.
gamma: 0.9
start: [s0, s1, s2, s3, s4, s5, s6, s7]
transitions:
  s0: {left: {to: s0}, right: {to: s1}, w1: &s0 {to: s0}, w2: *s0}
  s1: {left: {to: s0}, right: {to: s2}, w1: &s1 {to: s1}, w2: *s1}
  s2: {left: {to: s1}, right: {to: s3}, w1: &s2 {to: s2}, w2: *s2}
  s3: {left: {to: s2}, right: {to: s4}, w1: &s3 {to: s3}, w2: *s3}
  s4: {left: {to: s3}, right: {to: s5}, w1: &s4 {to: s4}, w2: *s4}
  s5: {left: {to: s4}, right: {to: s6}, w1: &s5 {to: s5}, w2: *s5}
  s6: {left: {to: s5}, right: {to: s7}, w1: &s6 {to: s6}, w2: *s6}
  s7: {left: {to: s6}, right: {end: true, reward: 1}, w1: &s7 {to: s7}, w2: *s7}
