# A corridor with 36 actions, of which 34 do nothing.
gamma: 0.9
start: [s0, s1, s2, s3, s4, s5, s6, s7]
transitions:
  s0: {left: {to: s0}, right: {to: s1}, w1: &s0 {to: s0}, w2: *s0, w3: *s0, w4: *s0, w5: *s0,
       w6: *s0, w7: *s0, w8: *s0, w9: *s0, w10: *s0, w11: *s0, w12: *s0, w13: *s0, w14: *s0,
       w15: *s0, w16: *s0, w17: *s0, w18: *s0, w19: *s0, w20: *s0, w21: *s0, w22: *s0, w23: *s0,
       w24: *s0, w25: *s0, w26: *s0, w27: *s0, w28: *s0, w29: *s0, w30: *s0, w31: *s0, w32: *s0,
       w33: *s0, w34: *s0}
  s1: {left: {to: s0}, right: {to: s2}, w1: &s1 {to: s1}, w2: *s1, w3: *s1, w4: *s1, w5: *s1,
       w6: *s1, w7: *s1, w8: *s1, w9: *s1, w10: *s1, w11: *s1, w12: *s1, w13: *s1, w14: *s1,
       w15: *s1, w16: *s1, w17: *s1, w18: *s1, w19: *s1, w20: *s1, w21: *s1, w22: *s1, w23: *s1,
       w24: *s1, w25: *s1, w26: *s1, w27: *s1, w28: *s1, w29: *s1, w30: *s1, w31: *s1, w32: *s1,
       w33: *s1, w34: *s1}
  s2: {left: {to: s1}, right: {to: s3}, w1: &s2 {to: s2}, w2: *s2, w3: *s2, w4: *s2, w5: *s2,
       w6: *s2, w7: *s2, w8: *s2, w9: *s2, w10: *s2, w11: *s2, w12: *s2, w13: *s2, w14: *s2,
       w15: *s2, w16: *s2, w17: *s2, w18: *s2, w19: *s2, w20: *s2, w21: *s2, w22: *s2, w23: *s2,
       w24: *s2, w25: *s2, w26: *s2, w27: *s2, w28: *s2, w29: *s2, w30: *s2, w31: *s2, w32: *s2,
       w33: *s2, w34: *s2}
  s3: {left: {to: s2}, right: {to: s4}, w1: &s3 {to: s3}, w2: *s3, w3: *s3, w4: *s3, w5: *s3,
       w6: *s3, w7: *s3, w8: *s3, w9: *s3, w10: *s3, w11: *s3, w12: *s3, w13: *s3, w14: *s3,
       w15: *s3, w16: *s3, w17: *s3, w18: *s3, w19: *s3, w20: *s3, w21: *s3, w22: *s3, w23: *s3,
       w24: *s3, w25: *s3, w26: *s3, w27: *s3, w28: *s3, w29: *s3, w30: *s3, w31: *s3, w32: *s3,
       w33: *s3, w34: *s3}
  s4: {left: {to: s3}, right: {to: s5}, w1: &s4 {to: s4}, w2: *s4, w3: *s4, w4: *s4, w5: *s4,
       w6: *s4, w7: *s4, w8: *s4, w9: *s4, w10: *s4, w11: *s4, w12: *s4, w13: *s4, w14: *s4,
       w15: *s4, w16: *s4, w17: *s4, w18: *s4, w19: *s4, w20: *s4, w21: *s4, w22: *s4, w23: *s4,
       w24: *s4, w25: *s4, w26: *s4, w27: *s4, w28: *s4, w29: *s4, w30: *s4, w31: *s4, w32: *s4,
       w33: *s4, w34: *s4}
  s5: {left: {to: s4}, right: {to: s6}, w1: &s5 {to: s5}, w2: *s5, w3: *s5, w4: *s5, w5: *s5,
       w6: *s5, w7: *s5, w8: *s5, w9: *s5, w10: *s5, w11: *s5, w12: *s5, w13: *s5, w14: *s5,
       w15: *s5, w16: *s5, w17: *s5, w18: *s5, w19: *s5, w20: *s5, w21: *s5, w22: *s5, w23: *s5,
       w24: *s5, w25: *s5, w26: *s5, w27: *s5, w28: *s5, w29: *s5, w30: *s5, w31: *s5, w32: *s5,
       w33: *s5, w34: *s5}
  s6: {left: {to: s5}, right: {to: s7}, w1: &s6 {to: s6}, w2: *s6, w3: *s6, w4: *s6, w5: *s6,
       w6: *s6, w7: *s6, w8: *s6, w9: *s6, w10: *s6, w11: *s6, w12: *s6, w13: *s6, w14: *s6,
       w15: *s6, w16: *s6, w17: *s6, w18: *s6, w19: *s6, w20: *s6, w21: *s6, w22: *s6, w23: *s6,
       w24: *s6, w25: *s6, w26: *s6, w27: *s6, w28: *s6, w29: *s6, w30: *s6, w31: *s6, w32: *s6,
       w33: *s6, w34: *s6}
  s7: {left: {to: s6}, right: {end: true, reward: 1}, w1: &s7 {to: s7}, w2: *s7, w3: *s7, w4: *s7,
       w5: *s7, w6: *s7, w7: *s7, w8: *s7, w9: *s7, w10: *s7, w11: *s7, w12: *s7, w13: *s7,
       w14: *s7, w15: *s7, w16: *s7, w17: *s7, w18: *s7, w19: *s7, w20: *s7, w21: *s7, w22: *s7,
       w23: *s7, w24: *s7, w25: *s7, w26: *s7, w27: *s7, w28: *s7, w29: *s7, w30: *s7, w31: *s7,
       w32: *s7, w33: *s7, w34: *s7}
