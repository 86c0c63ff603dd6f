# The functions that plants.c comes between.
planted = []
foreach name : [
  'apply_start',
  'attempt_lose',
  'leaf_new',
  'reconcile',
  'requests_find',
  'requests_restore',
  'roster_assign',
  'scheduling_on_refused',
]
  planted += '-Wl,--wrap=lattice__' + name
endforeach

simulation = executable(
  'test-simulation',
  files(
    'agent.c',
    'client.c',
    'connection.c',
    'disk.c',
    'faults.c',
    'history.c',
    'leader.c',
    'ledger.c',
    'main.c',
    'member.c',
    'membership.c',
    'network.c',
    'plants.c',
    'run.c',
    'session.c',
    'workload.c',
    'world.c',
  ),
  link_args: planted,
  dependencies: lattice_internal,
)
test('simulation', simulation, suite: 'unit', verbose: true, timeout: 600)
