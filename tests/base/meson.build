engine_tests += {'containers': files('containers.c'), 'text': files('text.c')}
service_tests += {'document': files('document.c'), 'settings': files('settings.c')}
