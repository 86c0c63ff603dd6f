engine_tests += {
  'tensor-summaries': files('summaries.c', 'fixture.c'),
  'tensor-softmax': files('softmax.c', 'fixture.c'),
}
service_tests += {'tensor-hashes': files('hashes.c')}
