alert_fixture = files('../../core/state/fixture.c')
service_tests += {
  'alert-book': files('book.c') + alert_fixture,
  'alert-job-mail': files('job_mail.c') + alert_fixture,
  'alert-receivers': files('receivers.c'),
}
