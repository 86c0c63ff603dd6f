# The core is tested through its source, on trees that stand for sysfs.
nic_tests = '../../system/health/nic'
foreach name : ['counters', 'links', 'recorded', 'roles']
  service_tests += {
    'nic-' + name: files(nic_tests / name + '.c', nic_tests / 'fixture.c', '../../support/tree.c'),
  }
endforeach
service_tests += {'fingerprint': files('../../system/hardware/fingerprint.c', '../../support/tree.c')}
