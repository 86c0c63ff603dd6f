engine_tests += {'pmi-server': files('server.c'), 'pmi-exchange': files('exchange.c')}
