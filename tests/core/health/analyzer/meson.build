engine_tests += {'health-analyzer': files('patterns.c')}
service_tests += {'health-analyzer-reading': files('reading.c')}
