program_options = {'c_args': posix_args, 'install': true}
program_common = static_library('program', 'program.c', c_args: posix_args, dependencies: lattice_public)
service_main = files('service_main.c')

cli = static_library(
  'cli',
  files(
    'cli/admin.c',
    'cli/arguments.c',
    'cli/arrays.c',
    'cli/backup.c',
    'cli/calls.c',
    'cli/cluster.c',
    'cli/dags.c',
    'cli/format.c',
    'cli/gpus.c',
    'cli/graph.c',
    'cli/history.c',
    'cli/impact.c',
    'cli/jobs.c',
    'cli/logs.c',
    'cli/main.c',
    'cli/nodes.c',
    'cli/output.c',
    'cli/pki.c',
    'cli/probe.c',
    'cli/quorum.c',
    'cli/receipt.c',
    'cli/reservations.c',
    'cli/rounds.c',
    'cli/settings.c',
    'cli/status.c',
    'cli/submit.c',
    'cli/table.c',
    'cli/tenants.c',
    'cli/topology.c',
    'cli/trace.c',
    'cli/vclusters.c',
    'cli/why.c',
  ),
  c_args: posix_args,
  dependencies: [lattice_public, service_dependencies['jansson'], service_dependencies['yaml']],
)

programs = []
foreach name, program_sources : {
  'lattice': files('cli/delegate.c'),
  'lattice-tools': files(
    'cli/tools/cluster.c',
    'cli/tools/dispatch.c',
    'cli/tools/pki.c',
    'cli/tools/probe.c',
    'cli/tools/receipt.c',
    'cli/tools/verify.c',
  ),
}
  programs += executable(
    name,
    program_sources,
    link_whole: cli,
    link_with: program_common,
    dependencies: [lattice_public, service_dependencies['jansson'], service_dependencies['yaml']],
    kwargs: program_options,
  )
endforeach
foreach name, program_sources : {
  'lattice-server': files('server.c') + service_main,
  'lattice-agent': files('agent.c') + service_main,
  'lattice-supervisor': files('supervisor.c'),
  'lattice-prober': files('prober.c'),
}
  programs += executable(
    name,
    program_sources,
    link_with: program_common,
    dependencies: lattice_public,
    kwargs: program_options,
  )
endforeach

subdir('replay')

install_subdir('deploy', install_dir: get_option('datadir') / 'lattice')
