engine_tests += {'pmi-server': files('server.c'), 'pmi-allgather': files('allgather.c')}
