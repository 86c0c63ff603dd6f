foreach name : ['reading', 'reports', 'responses', 'simulation', 'workloads']
  service_tests += {'replay-' + name: files(name + '.c', 'fixture.c')}
endforeach
