service_sources += files('cpu_time.c', 'metrics_file.c', 'sampler.c')
