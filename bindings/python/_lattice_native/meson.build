# What lattice_sdk needs from a build: the headers' declarations, the library and the programs.
header_files = []
foreach header : headers
  header_files += files('../../../include/lattice' / header)
endforeach
python_parts += custom_target(
  input: header_files,
  output: '__init__.py',
  command: [python, files(generator_dir / 'declarations.py'), '@OUTPUT@', '@INPUT@', '--', cc.cmd_array()],
  build_by_default: true,
)
foreach name, target : {'lib': '../../../lib', 'bin': '../../../daemons'}
  python_parts += custom_target(
    'python-' + name,
    output: name,
    command: [ln, '-sfn', target, '@OUTPUT@'],
    build_by_default: true,
  )
endforeach

subdir('api')
