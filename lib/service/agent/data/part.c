#include "service/agent/data/data.h"
#include "system/os/packet.h"
#include "system/staging/rules.h"

static lattice_status check_grants(const char *key, const char *const *grants, lattice_error *error)
{
    for (; grants && *grants; grants++) {
        if (lattice__grant_check(*grants, error) != LATTICE_OK) {
            lattice__error_locate(error, "%s", key);
            return LATTICE_ERR_INVALID;
        }
    }
    return LATTICE_OK;
}

static lattice_status open_part(struct lattice__agent *agent, lattice_error *error)
{
    const struct lattice__agent_config *config = &agent->config;
    if (config->staging.dir && *config->staging.dir && *config->staging.dir != '/')
        return lattice__fail(error, LATTICE_ERR_INVALID, "Begin it with a slash.",
                             "staging.dir takes an absolute path, not \"%s\"", config->staging.dir);
    TRY(check_grants("staging.site_reads", config->staging.site_reads, error));
    TRY(check_grants("staging.site_writes", config->staging.site_writes, error));
    agent->data = lattice__arena_calloc(&agent->service.arena, 1, sizeof(*agent->data));
    return agent->data ? LATTICE_OK : lattice__fail_nomem(error);
}

/* The next leader shares out the bandwidth anew, so nothing may go on behind its back. */
static void drop_leaders_stagers(struct lattice__agent *agent)
{
    if (!agent->data)
        return;
    FOR_EACH_STAGER (stager, agent) {
        if (!stager->attempt)
            lattice__stager_drop(stager);
    }
}

static void make_offer(struct lattice__agent *agent)
{
    const struct lattice__agent_config *config = &agent->config;
    PB(StageOffer) offer = PB_INIT(STAGE_OFFER);
    offer.has_s3 = config->s3.endpoint && *config->s3.endpoint;
    PB(StageReport) report = PB_INIT(STAGE_REPORT);
    report.offer = &offer;
    if (config->staging.dir && *config->staging.dir && !config->is_login)
        lattice__link_send(agent, &PB_TO_SERVER(STAGE_REPORT, .stage_report = &report));
}

static void on_order(struct lattice__agent *agent, const PB(StageOrder) *order)
{
    bool steers = order->task == PB_ENUM(STAGE_TASK, STEER);
    if (!steers && order->task != PB_ENUM(STAGE_TASK, CANCEL)) {
        lattice__stager_start(agent, *order, NULL);
        return;
    }
    FOR_EACH_STAGER (stager, agent) {
        if (stager->id == order->id && steers)
            lattice__packet_send(stager->fd, order);
        else if (stager->id == order->id)
            lattice__stager_drop(stager);
    }
}

static void on_message(struct lattice__agent *agent, const PB(ServerMessage) *message)
{
    if (message->kind_case == PB_KIND(SERVER_MESSAGE, WELCOME))
        make_offer(agent);
    else if (message->kind_case == PB_KIND(SERVER_MESSAGE, STAGE_ORDER) && message->stage_order->id)
        on_order(agent, message->stage_order);
    else if (message->kind_case == PB_KIND(SERVER_MESSAGE, STAGE_ORDER))
        lattice__data_on_attempt_order(agent, message->stage_order);
}

const struct lattice__agent_part lattice__data_part = {
    .open = open_part,
    .close = drop_leaders_stagers,
    .describe = lattice__data_describe,
    .on_message = on_message,
    .on_disconnected = drop_leaders_stagers,
    .admit = lattice__data_admit,
    .furnish = lattice__data_furnish,
    .on_started = lattice__data_on_started,
    .settle = lattice__data_settle,
    .drop = lattice__data_drop,
};
