    { ADMIN, "ListServices", "GET /services", ANYONE, READS, lattice__serve_list_services },
    { ADMIN, "LookupService", "GET /services/{name}", ANYONE, READS, lattice__serve_lookup_service },
    { PB_TYPE(metric_service), "ReportMetric", "POST /allocations/{id}/metrics", ANYONE, READS, lattice__serve_report_metric },
