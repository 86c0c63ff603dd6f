programs += executable(
  'rm-replay',
  files('main.c', 'progress.c', 'request.c'),
  link_with: program_common,
  dependencies: lattice_public,
  kwargs: program_options,
)
