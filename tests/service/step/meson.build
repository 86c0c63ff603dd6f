foreach name : ['ranks']
  service_tests += {'step-' + name: files(name + '.c', 'fixture.c')}
endforeach
