    PB_TYPE(metric_service),
