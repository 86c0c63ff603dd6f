service_sources += files('leases.c', 'part.c', 'setup.c', 'stewards.c')
