generated = custom_target(
  input: 'platform_connector.proto',
  output: ['platform_connector.pb-c.c', 'platform_connector.pb-c.h'],
  command: [
    protoc,
    '--plugin=protoc-gen-c=' + protoc_gen_c.full_path(),
    '--proto_path=' + meson.project_source_root() / 'proto',
    '--c_out=' + meson.project_build_root() / 'proto',
    meson.current_source_dir() / 'platform_connector.proto',
  ],
)
generated_sources += generated[0]
generated_headers += generated[1]

install_data('platform_connector.proto', install_dir: get_option('datadir') / 'lattice/proto/datamodels')
