    { PB_TYPE(data_service), "ListData", "POST /data/list", ANYONE, READS, lattice__serve_data, LATTICE__STREAM },
    { PB_TYPE(data_service), "ListStaged", "GET /data/staged", ANYONE, READS, lattice__serve_data, LATTICE__STREAM },
    { PB_TYPE(data_service), "StageData", "POST /data/stage", ANYONE, READS, lattice__serve_data, LATTICE__STREAM },
