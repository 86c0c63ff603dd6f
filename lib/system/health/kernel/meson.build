service_sources += files('faults.c', 'file.c', 'journal.c', 'kmsg.c', 'settings.c', 'source.c')
