service_sources += files('cpu_choice.c', 'fit.c', 'gpu_choice.c', 'hardware.c')
