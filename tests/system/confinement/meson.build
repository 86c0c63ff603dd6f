service_tests += {'confinement': files('devices.c')}
