foreach name : ['blame', 'breaker', 'faults', 'repair', 'saving', 'sole_user']
  engine_tests += {'health-' + name: files(name + '.c', 'fixture.c')}
endforeach
service_tests += {'health-policies': files('policies.c', 'fixture.c')}
