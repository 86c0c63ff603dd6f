source_fixture = files('fixture.c')
service_tests += {
  'health-monitor': files('monitor.c'),
  'health-gpu': files('gpu.c') + source_fixture,
  'health-disk': files('disk.c') + source_fixture,
  'health-script': files('script.c') + source_fixture,
}
if with_services
  programs += shared_library('nvidia-ml', files('../../e2e/nvml_stand_in.c', 'nvml.c'), soversion: 1)
endif
