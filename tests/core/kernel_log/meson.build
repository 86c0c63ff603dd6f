foreach name : ['corpus', 'scanner']
  engine_tests += {'kernel-log-' + name: files(name + '.c', 'fixture.c')}
endforeach
service_tests += {'kernel-source': files('../../system/health/kernel/source.c')}
