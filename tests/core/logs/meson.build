service_tests += {'logs-merge': files('merge.c')}
