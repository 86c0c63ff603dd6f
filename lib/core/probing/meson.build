service_sources += files('choice.c', 'findings.c', 'probing.c', 'tally.c', 'visit.c')
