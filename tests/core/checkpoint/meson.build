service_tests += {'checkpoint-rules': files('rules.c')}
