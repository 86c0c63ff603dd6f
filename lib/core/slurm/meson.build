engine_sources += files('../../base/hostlist.c')
engine_headers += ['hostlist.h']

service_sources += files(
  'array.c',
  'begin.c',
  'constraint.c',
  'dag_file.c',
  'dependencies.c',
  'directives.c',
  'fields.c',
  'header.c',
  'help.c',
  'lifecycle.c',
  'mail.c',
  'nodes.c',
  'option_table.c',
  'parser.c',
  'resources.c',
  'script_text.c',
  'software.c',
  'step.c',
  'submission.c',
  'surroundings.c',
  'values.c',
  'walltime.c',
  'warnings.c',
)
service_headers += ['script.h']
