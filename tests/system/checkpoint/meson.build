service_tests += {'checkpoint-store': files('store.c')}
