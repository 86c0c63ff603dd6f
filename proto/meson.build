generated_include = include_directories('.')
subdir('lattice/v1')
subdir('datamodels')
