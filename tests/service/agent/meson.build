foreach name : ['deeds', 'outbox']
  service_tests += {'agent-' + name: files(name + '.c')}
endforeach
