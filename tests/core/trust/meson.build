engine_tests += {'trust-beta': files('beta.c')}
foreach name : ['beliefs', 'patterns', 'rounds', 'saving', 'states', 'strikes']
  engine_tests += {'trust-' + name: files(name + '.c', 'fixture.c')}
endforeach
