service_sources += files('calls.c', 'lists.c', 'part.c')
