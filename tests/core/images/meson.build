service_tests += {'images': files('images.c')}
