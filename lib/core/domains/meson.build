service_sources += files('hosts.c', 'plan.c', 'scripts.c')
