service_sources += files('errand.c', 'orders.c', 'part.c', 'store.c', 'want.c')
