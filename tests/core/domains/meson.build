service_tests += {'domain-texts': files('texts.c')}
