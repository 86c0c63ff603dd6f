service_tests += {'metrics-file': files('metrics_file.c')}
