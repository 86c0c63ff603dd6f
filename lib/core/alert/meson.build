service_sources += files(
  'alert.c',
  'book.c',
  'digest.c',
  'job_letter.c',
  'job_mail.c',
  'letter.c',
  'news.c',
  'payload.c',
  'postbag.c',
)
