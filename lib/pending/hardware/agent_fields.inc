    const char *hardware_topology;
