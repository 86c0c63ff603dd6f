if pam.found()
  programs += shared_module(
    'pam_lattice',
    'pam_lattice.c',
    name_prefix: '',
    dependencies: [lattice_public, pam],
    link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
    link_depends: 'exports.map',
    install_dir: get_option('libdir') / 'security',
    kwargs: program_options,
  )
endif
