service_tests += {'topology': files('read.c'), 'topology-slurm-files': files('slurm_files.c')}
