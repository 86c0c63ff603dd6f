foreach name : ['endings', 'ranks', 'streams', 'terminals']
  service_tests += {'step-' + name: files(name + '.c', 'fixture.c')}
endforeach
