service_sources += files('courier.c', 'receivers.c')

foreach name : ['alert', 'book', 'digest', 'job_letter', 'job_mail', 'letter', 'news', 'payload', 'postbag']
  service_sources += files('../../core/alert' / name + '.c')
endforeach
