foreach name : ['reading', 'reports', 'simulation', 'workloads']
  service_tests += {'replay-' + name: files(name + '.c', 'fixture.c')}
endforeach
