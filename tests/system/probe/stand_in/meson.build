# nvcc knows where its toolkit's cuda.h is.
cuda_headers = run_command(nvcc, '-M', '-x', 'cu', '-include', 'cuda.h', '/dev/null', check: true)
foreach header : cuda_headers.stdout().split()
  if header.endswith('/cuda.h')
    cuda_include = import('fs').parent(header)
  endif
endforeach

stand_in_nvml = shared_library(
  'nvidia-ml',
  files('../../../e2e/nvml_stand_in.c', 'nvml.c'),
  soversion: 1,
)
stand_in_cuda = shared_library(
  'cuda',
  'cuda.c',
  c_args: posix_args + ['-isystem', cuda_include],
  include_directories: internal_include,
  link_with: lattice_archive,
  link_args: '-Wl,--exclude-libs,ALL',
  soversion: 1,
)
