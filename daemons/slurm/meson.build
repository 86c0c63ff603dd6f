slurm_dir = get_option('libexecdir') / 'lattice' / 'slurm'
slurm = executable(
  'lattice-slurm',
  files(
    'accounts.c',
    'calls.c',
    'ids.c',
    'jobs.c',
    'layout.c',
    'main.c',
    'options.c',
    'period.c',
    'sacct.c',
    'salloc.c',
    'sbatch.c',
    'scancel.c',
    'scontrol.c',
    'scontrol_hosts.c',
    'scontrol_show.c',
    'selection.c',
    'show.c',
    'sinfo.c',
    'site.c',
    'squeue.c',
    'srun.c',
    'srun_options.c',
    'srun_shared.c',
    'submission.c',
    'voice.c',
  ),
  link_with: [cli, program_common],
  dependencies: [lattice_public, service_dependencies['jansson'], service_dependencies['yaml']],
  install_dir: slurm_dir,
  kwargs: program_options,
)
programs += slurm
foreach name : ['aliases.sh', 'bash_env.sh']
  configure_file(input: name, output: name, copy: true, install_dir: slurm_dir)
endforeach

ln = find_program('ln')
foreach name : [
  'sacct',
  'sacctmgr',
  'salloc',
  'sbatch',
  'scancel',
  'scontrol',
  'sinfo',
  'squeue',
  'srun',
  'sshare',
]
  programs += custom_target(
    'link-' + name,
    output: name,
    command: [ln, '-sf', slurm.name(), '@OUTPUT@'],
    depends: slurm,
    build_by_default: true,
  )
  install_symlink(name, pointing_to: slurm.name(), install_dir: slurm_dir)
endforeach
