foreach name : ['detector', 'output', 'saving']
  engine_tests += {'monitor-' + name: files(name + '.c', 'streams.c')}
endforeach
