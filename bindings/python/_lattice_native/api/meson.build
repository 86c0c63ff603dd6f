# The client's dataclasses, enums and plain methods, from the public services of proto/.
public_proto_names = []
foreach name : public_protos
  public_proto_names += 'lattice/v1' / name + '.proto'
endforeach
python_parts += custom_target(
  'python-api',
  output: ['__init__.py', 'messages.py', 'methods.py', 'py.typed'],
  depend_files: proto_files + files(generator_dir / 'api_schema.py'),
  command: [
    python,
    '-B',
    files(generator_dir / 'api.py'),
    '@OUTDIR@',
    protoc,
    meson.project_source_root() / 'proto',
    public_proto_names,
  ],
  build_by_default: true,
)
