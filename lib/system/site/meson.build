service_sources += files(
  'actuator.c',
  'kube.c',
  'kube_api.c',
  'kube_pods.c',
  'kube_reboot.c',
  'pass.c',
  'settings.c',
  'slurm.c',
  'slurm_commands.c',
)
service_headers += 'actuator.h'
