engine_tests += {'scaler': files('scaler.c')}
