# The only reward is 16 steps to the right.
gamma: 0.95
transitions:
  s0: {left: {to: s0}, right: {to: s1}}
  s1: {left: {to: s0}, right: {to: s2}}
  s2: {left: {to: s1}, right: {to: s3}}
  s3: {left: {to: s2}, right: {to: s4}}
  s4: {left: {to: s3}, right: {to: s5}}
  s5: {left: {to: s4}, right: {to: s6}}
  s6: {left: {to: s5}, right: {to: s7}}
  s7: {left: {to: s6}, right: {to: s8}}
  s8: {left: {to: s7}, right: {to: s9}}
  s9: {left: {to: s8}, right: {to: s10}}
  s10: {left: {to: s9}, right: {to: s11}}
  s11: {left: {to: s10}, right: {to: s12}}
  s12: {left: {to: s11}, right: {to: s13}}
  s13: {left: {to: s12}, right: {to: s14}}
  s14: {left: {to: s13}, right: {to: s15}}
  s15: {left: {to: s14}, right: {end: true, reward: 1}}
