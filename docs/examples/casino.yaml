# Ten fair bets, until the casino closes. Every true value is 0, so any other estimate is error.
gamma: 1
transitions:
  table:
    bet0: &fair
      - {to: table, p: 0.45, reward: 1}
      - {to: table, p: 0.45, reward: -1}
      - {end: true, p: 0.1}
    bet1: *fair
    bet2: *fair
    bet3: *fair
    bet4: *fair
    bet5: *fair
    bet6: *fair
    bet7: *fair
    bet8: *fair
    bet9: *fair
