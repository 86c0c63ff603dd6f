PB_TYPE(forward_service),
