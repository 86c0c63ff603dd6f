# The daemons as a later release, for the tests of upgrades.
next_release = []
foreach name, main : {'server': service_main, 'agent': service_main, 'supervisor': []}
  next_release += executable(
    'lattice-' + name,
    ['version.c', meson.project_source_root() / 'daemons' / name + '.c', main],
    link_with: program_common,
    dependencies: lattice_internal,
  )
endforeach
