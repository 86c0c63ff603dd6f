service_sources += files('courier.c', 'receivers.c')
