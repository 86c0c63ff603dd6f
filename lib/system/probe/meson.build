engine_sources += files('cpu.c', 'cuda.c', 'host.c', 'prober.c', 'sim.c')
