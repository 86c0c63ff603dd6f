#include "fixture.h"

#include <stdio.h>

lattice_health *health;
uint64_t now_ms;
struct told told;

const char *name_of(size_t node)
{
    static char names[4][24];
    static size_t turn;
    char *name = names[turn++ % 4];
    snprintf(name, sizeof(names[0]), "n%zu", node);
    return name;
}

void describe(const char *name, const char *remedies, const char *label, const char *value)
{
    char words[128];
    const char *list[8];
    lattice_health_node node = { .size = sizeof(node),
                                 .name = name,
                                 .labels = &(lattice_health_pair){ label, value },
                                 .label_count = label != NULL,
                                 .remedies = list };
    snprintf(words, sizeof(words), "%s", remedies);
    for (char *rest, *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        list[node.remedy_count++] = word;
    assert_ok(lattice_health_set_node(health, &node, &last_error));
}

void start(size_t node_count, lattice_health_options options)
{
    stop();
    options.size = sizeof(options);
    now_ms = START_MS;
    memset(&told, 0, sizeof(told));
    assert_ok(lattice_health_new(&options, &health, &last_error));
    for (size_t i = 0; i < node_count; i++) {
        describe(name_of(i), "gpu-reset reboot", NULL, NULL);
        lattice_health_set_use(health, name_of(i), 0, "first", now_ms);
    }
}

void stop(void)
{
    lattice_health_free(health);
    health = NULL;
}

static void take_notice(const lattice_health_notice *notice)
{
    told.notices++;
    told.of_kind[notice->kind]++;
    snprintf(told.last_text[notice->kind], sizeof(told.last_text[0]), "%s", notice->text);
    size_t at = 0, room = sizeof(told.alerts) / sizeof(told.alerts[0]);
    if (!*notice->key || told.open_alerts == room)
        return;
    while (at < told.open_alerts && strcmp(told.alerts[at], notice->key) != 0)
        at++;
    if (notice->is_resolved && at == told.open_alerts)
        ck_abort_msg("%s was resolved, but not open", notice->key);
    if (notice->is_resolved)
        memmove(told.alerts[at], told.alerts[--told.open_alerts], sizeof(told.alerts[0]));
    else if (at == told.open_alerts)
        snprintf(told.alerts[told.open_alerts++], sizeof(told.alerts[0]), "%s", notice->key);
}

void pass(uint64_t span_ms)
{
    now_ms += span_ms;
    if (lattice_health_get_deadline_ms(health) <= now_ms)
        assert_ok(lattice_health_step(health, now_ms, &last_error));
    for (const lattice_health_change *change; (change = lattice_health_next_change(health));) {
        told.changes++;
        told.holds += (change->flags & LATTICE_HEALTH_DO_HOLD) != 0;
        told.lifts += (change->flags & LATTICE_HEALTH_DO_LIFT) != 0;
        told.evictions += (change->flags & LATTICE_HEALTH_DO_EVICT) != 0;
        told.orders += change->flags & LATTICE_HEALTH_DO_ORDER && *ordered(change->node);
    }
    for (const lattice_health_notice *notice; (notice = lattice_health_next_notice(health));)
        take_notice(notice);
}

void set_use(const char *node, uint32_t use, const char *boot_id)
{
    lattice_health_set_use(health, node, use, boot_id, now_ms);
    pass(0);
}

void act(const char *node, lattice_health_act_kind kind, uint64_t fault)
{
    assert_ok(lattice_health_act(health, node, kind, fault, "ops", NULL, now_ms, &last_error));
    pass(0);
}

void finish(const char *node, bool has_succeeded)
{
    const lattice_health_order *order = lattice_health_get_order(health, node);
    ck_assert_ptr_nonnull(order);
    assert_ok(lattice_health_finish_order(health, node, order->id, has_succeeded, "exit 1", now_ms,
                                          &last_error));
    pass(0);
}

lattice_status add_sighting(lattice_health *engine, struct sighting sighting)
{
    lattice_health_event event = {
        .size = sizeof(event),
        .node = sighting.node ? sighting.node : "n0",
        .agent = "syslog-health-monitor",
        .component = "GPU",
        .check = sighting.check ? sighting.check : "SysLogsXIDError",
        .codes = &sighting.code,
        .code_count = sighting.code != NULL,
        .entities = &(lattice_health_pair){ "GPU_UUID", sighting.gpu },
        .entity_count = sighting.gpu != NULL,
        .custom_action = sighting.custom_action,
        .time_ms = sighting.time_ms,
        .action = sighting.action,
        .strategy = sighting.strategy,
        .flags = sighting.flags,
    };
    return lattice_health_add_event(engine, &event, now_ms, &last_error);
}

void report(struct sighting sighting)
{
    assert_ok(add_sighting(health, sighting));
    pass(0);
}

const lattice_health_standing *standing(const char *node)
{
    return lattice_health_get_standing(health, node);
}

const lattice_health_fault *fault_of(const char *node, size_t index)
{
    return lattice_health_get_fault(health, node, index);
}

const char *ordered(const char *node)
{
    const lattice_health_order *order = lattice_health_get_order(health, node);
    return !order ? "" : order->kind == LATTICE_HEALTH_VERIFY ? "verify" : order->remedy;
}
