/* Releases idle domains, and tells each node who is in the domains that it has. */
#include <string.h>

#include "base/text.h"
#include "core/domains/plan.h"
#include "service/server/session.h"
#include "system/os/clock.h"

enum {
    RELEASE_RETRY_MS = 1000,
    /* After sending a plan to many nodes, the next waits, and so gathers more changes. */
    PEERS_PER_MS = 1000,
    LONGEST_PAUSE_MS = 2000,
};

/* What a node's agent has said. It outlasts the agent's connection, as its jobs do. */
struct node {
    char address[INET6_ADDRSTRLEN];
    bool is_owed_plans; /* It was behind when one was due. */
    uint64_t sending;   /* The last that it was part of. */
    char name[];
};

struct lattice__leader_domains {
    struct lattice__server *server;
    struct lattice__map nodes;
    struct lattice__map changed; /* VNIs, each to this struct. */
    struct lattice__timer *plan_timer, *release_timer;
    uint64_t sending, next_plan_ms;
    bool is_plan_due;
};

static void fail(struct lattice__leader_domains *part)
{
    lattice_error error;
    (void)lattice__fail_nomem(&error);
    lattice__loop_fail(&part->server->service.loop, &error);
}

static void release_idle(void *userdata)
{
    struct lattice__leader_domains *part = userdata;
    const lattice_state *state = part->server->state;
    uint64_t now_ms = lattice__wall_ms(), next_ms = UINT64_MAX;
    LIST_FOR_EACH (domain, &state->records->domains.all, struct lattice__domain, link) {
        if (!lattice__domain_is_idle(domain))
            continue;
        uint64_t due_ms = lattice__domain_release_ms(state, domain);
        next_ms = LESSER(next_ms, due_ms > now_ms ? due_ms : now_ms + RELEASE_RETRY_MS);
        if (due_ms > now_ms)
            continue;
        PB(DomainChange) change = PB_INIT(DOMAIN_CHANGE);
        change.tenant = domain->is.tenant;
        change.name = domain->is.name;
        change.release = true;
        lattice__server_propose(part->server, &PB_COMMAND(CHANGE_DOMAIN, .change_domain = &change),
                                NULL, NULL, NULL);
    }
    if (next_ms != UINT64_MAX)
        lattice__timer_start(part->release_timer, next_ms - now_ms);
}

/* How many peers went out, over all nodes. With `only`, it goes to that one. */
static size_t send_plan(struct lattice__leader_domains *part, uint32_t vni, const struct node *only)
{
    const struct lattice__domain *domain = lattice__state_domain(part->server->state, vni);
    if (!domain)
        return 0;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(DomainPlan) plan = lattice__domain_plan(&arena, part->server->state, domain);
    if (arena.failed)
        fail(part);
    for (size_t i = 0; i < plan.n_peers; i++) {
        struct node *node = lattice__map_get_name(&part->nodes, plan.peers[i]->node);
        plan.peers[i]->node_address = node ? node->address : "";
    }
    size_t count = 0;
    part->sending++;
    for (size_t i = 0; i < plan.n_peers; i++) {
        struct node *node = lattice__map_get_name(&part->nodes, plan.peers[i]->node);
        if (!node || node->sending == part->sending || (only && node != only))
            continue;
        node->sending = part->sending;
        struct lattice__session *session = lattice__session_find(part->server, node->name);
        if (session && lattice__call_is_behind(session->call)) {
            node->is_owed_plans = true;
        } else if (session) {
            lattice__call_send(session->call, &PB_TO_AGENT(DOMAIN_PLAN, .domain_plan = &plan));
            count += plan.n_peers;
        }
    }
    return count;
}

static void send_plans(void *userdata)
{
    struct lattice__leader_domains *part = userdata;
    size_t count = 0;
    part->is_plan_due = false;
    LIST_FOR_EACH (domain, &part->server->state->records->domains.all, struct lattice__domain,
                   link) {
        if (lattice__map_get(&part->changed, domain->is.vni))
            count += send_plan(part, domain->is.vni, NULL);
    }
    lattice__map_clear(&part->changed);
    part->next_plan_ms = lattice__monotonic_ms() + LESSER(count / PEERS_PER_MS, LONGEST_PAUSE_MS);
}

static lattice_status note_change(struct lattice__leader_domains *part, uint32_t vni,
                                  lattice_error *error)
{
    /* Where no agent has asked for one, domains are only labels. */
    if (!part->nodes.count)
        return LATTICE_OK;
    if (!lattice__map_put(&part->changed, vni, part))
        return lattice__fail_nomem(error);
    uint64_t now_ms = lattice__monotonic_ms();
    if (!part->is_plan_due)
        lattice__timer_start(part->plan_timer, GREATER(part->next_plan_ms, now_ms) - now_ms);
    part->is_plan_due = true;
    return LATTICE_OK;
}

static lattice_status on_event(struct lattice__server *server, const lattice_event *event,
                               lattice_error *error)
{
    struct lattice__leader_domains *part = server->domains;
    uint64_t vni;
    if (event->kind == LATTICE_EVENT_CONFIG_CHANGED)
        lattice__timer_start(part->release_timer, 0);
    if (event->kind == LATTICE_EVENT_NODE_REMOVED)
        lattice_free(lattice__map_remove_name(&part->nodes, event->name));
    if (event->kind != LATTICE_EVENT_DOMAIN_CHANGED || !lattice__text_to_number(event->name, &vni))
        return LATTICE_OK;
    const struct lattice__domain *domain = lattice__state_domain(server->state, (uint32_t)vni);
    if (!domain)
        return LATTICE_OK;
    if (lattice__domain_is_idle(domain))
        lattice__timer_start(part->release_timer, 0);
    return note_change(part, (uint32_t)vni, error);
}

/* NULL when memory runs out. */
static struct node *find_or_add(struct lattice__leader_domains *part, const char *name)
{
    struct node *known = lattice__map_get_name(&part->nodes, name);
    if (known)
        return known;
    OWNED(lattice_free) struct node *node = lattice__calloc(1, sizeof(*node) + strlen(name) + 1);
    if (!node)
        return NULL;
    memcpy(node->name, name, strlen(name) + 1);
    return lattice__map_put_name(&part->nodes, node->name, node) ? MOVE(node) : NULL;
}

static lattice_status on_message(struct lattice__session *session, const PB(AgentMessage) *message,
                                 lattice_error *error)
{
    if (message->kind_case != PB_KIND(AGENT_MESSAGE, DOMAIN_REPORT))
        return LATTICE_OK;
    const PB(DomainReport) *report = message->domain_report;
    struct lattice__leader_domains *part = session->server->domains;
    const struct lattice__node *stored = lattice__state_node(session->server->state, session->node);
    if (!stored)
        return LATTICE_OK;
    struct node *node = find_or_add(part, session->node);
    if (!node)
        return lattice__fail_nomem(error);
    bool has_moved = strcmp(node->address, report->node_address) != 0;
    lattice__text_format(node->address, sizeof(node->address), "%s", report->node_address);
    LIST_FOR_EACH (occupant, &stored->occupants, struct lattice__occupant, link) {
        uint32_t vni = occupant->is.vni;
        if (vni && has_moved)
            TRY(note_change(part, vni, error));
        if (vni && vni == report->vni && !lattice__map_get(&part->changed, vni)) {
            send_plan(part, vni, node);
            break;
        }
    }
    return LATTICE_OK;
}

static void on_drained(struct lattice__session *session)
{
    struct lattice__leader_domains *part = session->server->domains;
    struct node *node = lattice__map_get_name(&part->nodes, session->node);
    const struct lattice__node *stored = lattice__state_node(session->server->state, session->node);
    if (!node || !node->is_owed_plans || !stored)
        return;
    node->is_owed_plans = false;
    LIST_FOR_EACH (occupant, &stored->occupants, struct lattice__occupant, link) {
        if (occupant->is.vni && note_change(part, occupant->is.vni, NULL) != LATTICE_OK)
            fail(part);
    }
}

static lattice_status lead(struct lattice__server *server, lattice_error *error)
{
    struct lattice__leader_domains *part = server->domains = lattice__calloc(1, sizeof(*part));
    if (!part)
        return lattice__fail_nomem(error);
    part->server = server;
    part->plan_timer = lattice__timer_new(&server->service.loop, send_plans, part);
    part->release_timer = lattice__timer_new(&server->service.loop, release_idle, part);
    if (!part->plan_timer || !part->release_timer)
        return lattice__fail_nomem(error);
    lattice__timer_start(part->release_timer, 0);
    return LATTICE_OK;
}

static void resign(struct lattice__server *server)
{
    struct lattice__leader_domains *part = MOVE(server->domains);
    if (!part)
        return;
    void *node;
    for (size_t cursor = 0; (node = lattice__map_next(&part->nodes, &cursor));)
        lattice_free(node);
    lattice__map_clear(&part->nodes);
    lattice__map_clear(&part->changed);
    lattice__timer_free(part->plan_timer);
    lattice__timer_free(part->release_timer);
    lattice_free(part);
}

const struct lattice__server_part lattice__leader_domains = {
    .lead = lead,
    .resign = resign,
    .on_event = on_event,
    .on_message = on_message,
    .on_drained = on_drained,
};
