engine_sources += files(
    'analyzer.c',
    'built_in.c',
    'counting.c',
    'findings.c',
    'past.c',
    'rules.c',
    'saving.c',
    'subject.c',
)
service_sources += files('reading.c')
