service_tests += {'s3': files('s3.c')}
if with_services
  executable('s3-client', 'client.c', dependencies: lattice_internal)
endif
