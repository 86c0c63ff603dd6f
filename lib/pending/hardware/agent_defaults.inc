    .hardware_topology = "auto",
