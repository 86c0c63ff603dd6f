service_sources += files('fold.c', 'slurm_conf.c', 'topology.c', 'yaml_groups.c')
service_headers += ['topology.h']
