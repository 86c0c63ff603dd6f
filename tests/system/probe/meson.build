probe_fixture = files('fixture.c')
engine_tests += {
  'probe-bodies': files('../../core/probe/bodies.c'),
  'probe-judge': files('../../core/probe/judge.c'),
  'probe-devices': files('devices.c') + probe_fixture,
}

if with_cuda and with_services
  service_tests += {'probe-cuda': files('cuda.c') + probe_fixture}
  programs += [stand_in_cuda, stand_in_nvml]
elif with_services
  test(
    'probe-cuda',
    find_program('sh'),
    args: ['-c', 'echo "Skipped: $0"; exit 77', no_cuda_reason],
    suite: 'unit',
    verbose: true,
  )
endif
