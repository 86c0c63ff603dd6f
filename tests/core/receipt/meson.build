trust_fixture = files('../state/fixture.c', '../state/random_command.c')
service_tests += {
  'state-cards': files('../state/cards.c') + trust_fixture,
  'state-marks': files('../state/marks.c') + trust_fixture,
  'recall': files('recall.c', 'history.c') + trust_fixture,
  'losses': files('losses.c', 'history.c') + trust_fixture,
  'receipt': files('receipt.c', 'history.c') + trust_fixture,
}
