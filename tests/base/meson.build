engine_tests += {'containers': files('containers.c'), 'text': files('text.c')}
service_tests += {'settings': files('settings.c')}
