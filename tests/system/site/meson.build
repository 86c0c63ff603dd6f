service_tests += {'actuator': files('actuator.c')}
