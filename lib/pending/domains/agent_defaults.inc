    .domains = { .port = 4789 },
