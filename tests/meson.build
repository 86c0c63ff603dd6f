check = dependency('check', required: get_option('tests'))
if not check.found()
  subdir_done()
endif

# Each entry is a program: its name, and its sources.
engine_tests = {}
service_tests = {}

subdir('base')
subdir('core/sched')
subdir('core/slurm')

test_support = static_library(
  'test-support',
  files('support/allocation_failure.c', 'support/main.c'),
  dependencies: [check, lattice_internal],
)

unit_tests = engine_tests
if with_services
  unit_tests += service_tests
endif
foreach name, test_sources : unit_tests
  program = executable(
    'test-' + name,
    test_sources,
    c_args: '-DTEST_SOURCE_DIR="@0@"'.format(meson.current_source_dir()),
    link_whole: test_support,
    link_args: ['-Wl,--wrap=calloc', '-Wl,--wrap=realloc', '-Wl,--wrap=malloc'],
    dependencies: [check, lattice_internal],
  )
  test(name, program, suite: 'unit', timeout: 600)
endforeach
