engine_headers += ['cost.h', 'scheduler.h']
