#include <ctype.h>

#include "service/server/envoy.h"
#include "service/server/handlers.h"

enum {
    MOST_SHOWN_NODES = 1000
};

char *lattice__actuators_account(const struct lattice__server *server, struct lattice__arena *arena,
                                 const char *node, char *account)
{
    for (struct lattice__envoy *envoy = server->envoys; envoy; envoy = envoy->next) {
        const struct lattice__node_verdict *entry = lattice__verdict_on(&envoy->last, node);
        if (!account || !entry || !(entry->verdict.cause || *entry->report.detail))
            continue;
        const char *detail = envoy->failure.status ? envoy->failure.message : entry->report.detail;
        account = lattice__arena_format(
            arena, "%s\nIn %c%s it is %s%s%s.\n%s", account, toupper(*envoy->scheduler),
            envoy->scheduler + 1, lattice_actuator_standing_name(entry->report.standing),
            *detail ? ": " : "", detail,
            entry->report.is_repairable || !entry->verdict.cause
                ? ""
                : "  No remedy runs until it is Closed and empty there.\n");
    }
    return account;
}

static PB(ActuatedNode) *node_view(struct lattice__arena *arena,
                                   const struct lattice__node_verdict *entry)
{
    PB(ActuatedNode) view = PB_INIT(ACTUATED_NODE);
    view.node = (char *)entry->verdict.node;
    view.name = (char *)entry->report.name;
    view.standing = (char *)lattice_actuator_standing_name(entry->report.standing);
    view.reason = entry->verdict.cause ? (char *)entry->verdict.reason : "";
    view.jobs = entry->report.job_count;
    view.repairable = entry->report.is_repairable;
    view.detail = (char *)entry->report.detail;
    return lattice__arena_memdup(arena, &view, sizeof(view));
}

static PB(Actuator) *envoy_view(struct lattice__arena *arena, struct lattice__envoy *envoy)
{
    PB(Actuator) view = PB_INIT(ACTUATOR);
    view.scheduler = (char *)envoy->scheduler;
    view.settings_file = (char *)envoy->file;
    view.dry_run = lattice_actuator_get_settings(envoy->actuator)->is_dry_run;
    view.success_time_ms = envoy->success_ms;
    view.failure = envoy->failure.message;
    view.hint = envoy->failure.hint;
    view.node_count = envoy->last.count;
    view.nodes = lattice__arena_calloc(arena, MOST_SHOWN_NODES, sizeof(PB(ActuatedNode) *));
    for (int is_held = 1; view.nodes && is_held >= 0; is_held--) {
        for (size_t i = 0; i < envoy->last.count && view.n_nodes < MOST_SHOWN_NODES; i++) {
            const struct lattice__node_verdict *entry = &envoy->last.entries[i];
            if (is_held ? entry->verdict.cause != 0
                        : !entry->verdict.cause && *entry->report.detail)
                view.nodes[view.n_nodes++] = node_view(arena, entry);
        }
    }
    return lattice__arena_memdup(arena, &view, sizeof(view));
}

lattice_status lattice__serve_list_actuators(struct lattice__call *call, lattice_error *error)
{
    struct lattice__server *server = server_of(call);
    size_t count = 0;
    for (const struct lattice__envoy *envoy = server->envoys; envoy; envoy = envoy->next)
        count++;
    PB(ListActuatorsResponse) response = PB_INIT(LIST_ACTUATORS_RESPONSE);
    response.actuators = lattice__arena_calloc(&call->arena, count + 1, sizeof(PB(Actuator) *));
    for (struct lattice__envoy *envoy = server->envoys; envoy; envoy = envoy->next) {
        if (response.actuators)
            response.actuators[response.n_actuators++] = envoy_view(&call->arena, envoy);
    }
    return lattice__reply_built(call, &response, error);
}
