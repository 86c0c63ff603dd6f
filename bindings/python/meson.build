generator_dir = meson.current_source_dir() / 'generate'
python_parts = []
subdir('_lattice_native')
