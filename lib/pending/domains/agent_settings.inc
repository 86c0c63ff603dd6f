    { "network.dir", AS(TEXT, domains.dir) },
    { "network.egress", AS(LIST, domains.egress) },
    { "network.vxlan_port", AS(NUMBER, domains.port), .least = 1, .most = 65535 },
    { "network.mtu", AS(NUMBER, domains.mtu), .least = 576, .most = 65000 },
