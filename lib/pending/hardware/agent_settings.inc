    { "hardware.topology", AS(TEXT, hardware_topology) },
