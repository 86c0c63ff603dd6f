engine_tests += {'hostlist': files('hostlist.c')}
service_tests += {
  'dag-file': files('dag_file.c'),
  'script-differences': files('cases.c', 'differences.c'),
  'script-lattice': files('cases.c', 'lattice.c'),
  'script-sbatch': files('cases.c', 'sbatch.c'),
  'script-submission': files('cases.c', 'submission.c'),
  'script-workload': files('cases.c', 'workload.c'),
}
