foreach name : ['choosing', 'jobs', 'reporting']
  service_tests += {'probing-' + name: files(name + '.c', 'fixture.c')}
endforeach
