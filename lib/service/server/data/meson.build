service_sources += files('attempts.c', 'calls.c', 'errand.c', 'jobs.c', 'part.c', 'queue.c')
