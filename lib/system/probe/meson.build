engine_sources += files(
  'answers.c',
  'child.c',
  'context.c',
  'cpu.c',
  'cuda.c',
  'driver.c',
  'host.c',
  'prober.c',
  'protocol.c',
  'serve.c',
  'sim.c',
  'wipe.c',
)

# Only the kernels need the toolkit. The driver is opened at run time.
nvcc_names = get_option('nvcc') == '' ? ['nvcc', '/usr/local/cuda/bin/nvcc'] : [get_option('nvcc')]
nvcc = find_program(nvcc_names, required: get_option('cuda'))
no_cuda_reason = get_option('cuda').disabled() ? 'CUDA is disabled, as ./dev has it without nvcc 12.8 or later' : 'nvcc was not found'
with_cuda = false
if nvcc.found()
  trial = run_command(nvcc, '--ptx', '-arch=compute_100', '-x', 'cu', '/dev/null', '-o', '/dev/null', check: false)
  with_cuda = trial.returncode() == 0
  no_cuda_reason = 'nvcc is older than 12.8, or has no C++ compiler that it supports'
  if not with_cuda and get_option('cuda').enabled()
    error(no_cuda_reason + ': ' + trial.stderr())
  endif
endif

fatbin = []
if with_cuda
  # sm_90a is sm_90 with wgmma. Later GPUs compile the PTX.
  fatbin = custom_target(
    input: 'kernels.cu',
    output: 'kernels.fatbin',
    depfile: 'kernels.d',
    command: [
      nvcc,
      '--fatbin',
      '--threads=0',
      '--generate-code=arch=compute_80,code=[sm_80,compute_80]',
      '--generate-code=arch=compute_90a,code=sm_90a',
      '--generate-code=arch=compute_100,code=sm_100',
      get_option('werror') ? ['--Werror=all-warnings'] : [],
      '-I' + meson.project_source_root() / 'lib',
      ['-MMD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@'],
    ],
  )
else
  message('NVIDIA GPUs cannot be probed with this build: ' + no_cuda_reason)
endif
engine_sources += custom_target(
  output: 'kernels.c',
  command: [find_program('embed.sh'), fatbin],
  capture: true,
)
