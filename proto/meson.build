generated_include = include_directories('.')
