foreach name : ['file_pattern', 'lines', 'rank_env', 'verdict', 'window']
  service_tests += {'step-' + name.replace('_', '-'): files(name + '.c')}
endforeach
