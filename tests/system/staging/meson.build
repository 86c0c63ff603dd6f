service_tests += {'staging-rules': files('rules.c')}
