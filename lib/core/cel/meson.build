engine_sources += files(
    'cel.c',
    'checker.c',
    'evaluate.c',
    'functions.c',
    'lexer.c',
    'parser.c',
    'regex.c',
    'types.c',
    'variables.c',
)
