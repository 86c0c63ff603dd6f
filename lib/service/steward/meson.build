service_sources += files('callback.c', 'diary.c', 'dmtcp.c', 'hints.c', 'request.c', 'steward.c')
