program_options = {'c_args': posix_args, 'install': true}
program_common = static_library('program', 'program.c', c_args: posix_args, dependencies: lattice_public)
service_main = files('service_main.c')

programs = [
  executable(
    'lattice',
    files(
      'cli/admin.c',
      'cli/arguments.c',
      'cli/calls.c',
      'cli/cluster.c',
      'cli/format.c',
      'cli/jobs.c',
      'cli/logs.c',
      'cli/main.c',
      'cli/nodes.c',
      'cli/output.c',
      'cli/status.c',
      'cli/submit.c',
      'cli/table.c',
    ),
    link_with: program_common,
    dependencies: [lattice_public, service_dependencies['jansson'], service_dependencies['yaml']],
    kwargs: program_options,
  ),
]
foreach name, program_sources : {
  'lattice-server': files('server.c') + service_main,
  'lattice-agent': files('agent.c') + service_main,
  'lattice-supervisor': files('supervisor.c'),
}
  programs += executable(
    name,
    program_sources,
    link_with: program_common,
    dependencies: lattice_public,
    kwargs: program_options,
  )
endforeach

install_subdir('deploy', install_dir: get_option('datadir') / 'lattice')
