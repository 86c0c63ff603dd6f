    .staging = { .streams = 8 },
