    PB_TYPE(checkpoint_service),
