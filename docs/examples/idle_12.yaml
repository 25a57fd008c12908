# A corridor with 12 actions, of which 10 do nothing.
gamma: 0.9
start: [s0, s1, s2, s3, s4, s5, s6, s7]
transitions:
  s0: {left: {to: s0}, right: {to: s1}, w1: &s0 {to: s0}, w2: *s0, w3: *s0, w4: *s0, w5: *s0,
       w6: *s0, w7: *s0, w8: *s0, w9: *s0, w10: *s0}
  s1: {left: {to: s0}, right: {to: s2}, w1: &s1 {to: s1}, w2: *s1, w3: *s1, w4: *s1, w5: *s1,
       w6: *s1, w7: *s1, w8: *s1, w9: *s1, w10: *s1}
  s2: {left: {to: s1}, right: {to: s3}, w1: &s2 {to: s2}, w2: *s2, w3: *s2, w4: *s2, w5: *s2,
       w6: *s2, w7: *s2, w8: *s2, w9: *s2, w10: *s2}
  s3: {left: {to: s2}, right: {to: s4}, w1: &s3 {to: s3}, w2: *s3, w3: *s3, w4: *s3, w5: *s3,
       w6: *s3, w7: *s3, w8: *s3, w9: *s3, w10: *s3}
  s4: {left: {to: s3}, right: {to: s5}, w1: &s4 {to: s4}, w2: *s4, w3: *s4, w4: *s4, w5: *s4,
       w6: *s4, w7: *s4, w8: *s4, w9: *s4, w10: *s4}
  s5: {left: {to: s4}, right: {to: s6}, w1: &s5 {to: s5}, w2: *s5, w3: *s5, w4: *s5, w5: *s5,
       w6: *s5, w7: *s5, w8: *s5, w9: *s5, w10: *s5}
  s6: {left: {to: s5}, right: {to: s7}, w1: &s6 {to: s6}, w2: *s6, w3: *s6, w4: *s6, w5: *s6,
       w6: *s6, w7: *s6, w8: *s6, w9: *s6, w10: *s6}
  s7: {left: {to: s6}, right: {end: true, reward: 1}, w1: &s7 {to: s7}, w2: *s7, w3: *s7, w4: *s7,
       w5: *s7, w6: *s7, w7: *s7, w8: *s7, w9: *s7, w10: *s7}
