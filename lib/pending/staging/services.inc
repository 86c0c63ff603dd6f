    PB_TYPE(data_service),
