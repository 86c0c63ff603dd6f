engine_tests += {'hostlist': files('hostlist.c')}
