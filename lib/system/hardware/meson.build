engine_sources += files('nvml_list.c', 'rocm.c')
service_sources += files('discovery.c', 'hardware.c', 'hwloc.c', 'hwloc_xml.c')
service_headers += ['hardware.h']
