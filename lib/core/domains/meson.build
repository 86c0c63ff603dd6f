service_sources += files('hosts.c', 'peers.c', 'plan.c', 'scripts.c')
