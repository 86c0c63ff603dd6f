service_tests += {'enclosure': files('targets.c')}
