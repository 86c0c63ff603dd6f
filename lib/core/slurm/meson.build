engine_sources += files('../../base/hostlist.c')
engine_headers += ['hostlist.h']

service_sources += files(
  'begin.c',
  'constraint.c',
  'directives.c',
  'header.c',
  'help.c',
  'nodes.c',
  'option_table.c',
  'parser.c',
  'resources.c',
  'script_text.c',
  'submission.c',
  'surroundings.c',
  'values.c',
  'walltime.c',
  'warnings.c',
  'workflow.c',
)
service_headers += ['script.h']
