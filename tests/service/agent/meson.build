foreach name : ['deeds', 'knock', 'outbox']
  service_tests += {'agent-' + name: files(name + '.c')}
endforeach
