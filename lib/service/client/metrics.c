#include "lattice/v1/services.pb-c.h"
#include "service/client/client.h"

lattice_status lattice_client_report_metric(lattice_client *client, uint64_t id, const char *node,
                                            const char *name, double value, lattice_error *error)
{
    PB(ReportMetricRequest) request = PB_INIT(REPORT_METRIC_REQUEST);
    request.id = id;
    request.node = lattice__text_field(node);
    request.name = lattice__text_field(name);
    request.has_value_case = PB_HAS(REPORT_METRIC_REQUEST, VALUE);
    request.value = value;
    OWNED(lattice__message_free) PB(ReportMetricResponse) *response = NULL;
    return lattice__client_ask(client, "ReportMetric", &request, &response, error);
}
