project(
  'liblattice',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=c17', 'warning_level=2', 'buildtype=debugoptimized', 'libdir=lib'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  cc.get_supported_arguments(
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wmissing-prototypes',
    '-Wformat=2',
    '-Wno-format-nonliteral',
    '-Wvla',
    '-Wno-missing-field-initializers',
    '-fstack-protector-strong',
    '-fno-semantic-interposition',
    # A restored engine must decide as it would have, also on another processor.
    '-ffp-contract=off',
  ),
  language: 'c',
)

public_include = include_directories('include')
private_include = include_directories('lib')
posix_args = ['-D_GNU_SOURCE']

libm = cc.find_library('m')
ledger_dependencies = [
  dependency('libcrypto', required: get_option('ledger')),
  dependency('libsodium', required: get_option('ledger')),
]
with_ledger = ledger_dependencies[0].found() and ledger_dependencies[1].found()

services = get_option('services')
service_dependencies = {
  'protobuf_c': dependency('libprotobuf-c', required: services),
  'jansson': dependency('jansson', required: services),
  'yaml': dependency('yaml-0.1', required: services),
  'zlib': dependency('zlib', required: services),
  'xxhash': dependency('libxxhash', required: services).partial_dependency(compile_args: true, includes: true),
  'uv': dependency('libuv', required: services),
  'nghttp2': dependency('libnghttp2', required: services),
  'http_parser': cc.find_library('http_parser', required: services),
  'wslay': cc.find_library('wslay', required: services),
  'crypto': dependency('libcrypto', required: services),
  'sodium': dependency('libsodium', required: services),
    # Opened when it is first used.
    'ssl': dependency('libssl', required: services).partial_dependency(compile_args: true, includes: true),
    'sqlite': dependency('sqlite3', required: services),
    'threads': dependency('threads', required: services),
    # Replicas of older releases can apply different commands after a partition.
  'raft': dependency('raft', version: '>= 0.22.1', required: services),
}
protoc = find_program('protoc', required: services)
protoc_gen_c = find_program('protoc-gen-c', required: services)
with_services = protoc.found() and protoc_gen_c.found()
foreach name, each : service_dependencies
  with_services = with_services and each.found()
endforeach
# These are opened at run time too, and pkg-config must not ask a static link for all that they need.
header_dependencies = []
foreach name, version : {'libcurl': '>= 7.85', 'libsystemd': '>= 0', 'hwloc': '>= 2.4', 'libarchive': '>= 3.4', 'libzstd': '>= 1.4', 'expat': '>= 0'}
  found = dependency(name, version: version, required: services)
  with_services = with_services and found.found()
  header_dependencies += found.partial_dependency(compile_args: true, includes: true)
endforeach
if with_services and not with_ledger
    error('the services keep their history in the ledger: enable it, or disable them too')
endif

# Opened when a rank first asks for it.
pmix = dependency('pmix', required: get_option('pmix').disable_auto_if(not with_services))
if pmix.found()
  service_dependencies += {'pmix': pmix.partial_dependency(compile_args: true, includes: true)}
  add_project_arguments('-DLATTICE_WITH_PMIX', language: 'c')
endif
pam = cc.find_library(
  'pam',
  has_headers: 'security/pam_modules.h',
  required: get_option('pam').disable_auto_if(not with_services),
)

# Debian's modules are for Debian's interpreter, which need not be the first on the PATH.
with_python = false
interpreters = get_option('interpreter') == '' ? ['/usr/bin/python3', 'python3'] : [get_option('interpreter')]
foreach candidate : interpreters
  python = find_program(candidate, required: false)
  if python.found() and run_command(python, '-c', 'import cffi, google.protobuf', check: false).returncode() == 0
    with_python = with_services and not get_option('python').disabled()
    break
  endif
endforeach
get_option('python').require(with_python, error_message: 'lattice_sdk needs the services, and Python with cffi and protobuf')

generated_sources = []
generated_headers = []
if with_services
  subdir('proto')
endif
subdir('lib')
if with_services
  subdir('daemons')
endif
if with_python
  subdir('bindings/python')
endif
subdir('examples')
subdir('tests')
