/* A health engine sees a made-up node through an Xid 95, a reset that fails, and a reboot.
 *
 *     cc health.c $(pkg-config --cflags --libs lattice-engines)
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <lattice/health.h>

#define MINUTE_MS UINT64_C(60000)

static lattice_error error;

static void check(lattice_status status)
{
    if (status != LATTICE_OK) {
        fprintf(stderr, "%s. %s\n", error.message, error.hint);
        exit(EXIT_FAILURE);
    }
}

static void describe_node(lattice_health *health)
{
    static const char *const remedies[] = { "gpu-reset", "reboot" };
    lattice_health_node node = {
        .size = sizeof(node), .name = "n1", .remedies = remedies, .remedy_count = 2
    };
    check(lattice_health_set_node(health, &node, &error));
    lattice_health_set_use(health, "n1", LATTICE_HEALTH_BUSY, "first boot", 0);
}

static void set_policy(lattice_health *health)
{
    lattice_health_policy policy = {
        .name = "uncontained-ecc",
        .match = "'95' in event.errorCode",
        .response = LATTICE_RESPONSE_DRAIN,
        .grace_ms = 2 * MINUTE_MS,
    };
    lattice_health_policies all = { .size = sizeof(all), .policies = &policy, .policy_count = 1 };
    check(lattice_health_set_policies(health, &all, &error));
}

static void report_xid(lattice_health *health, uint64_t now_ms)
{
    static const char *const code = "95";
    static const lattice_health_pair gpu = { "PCI", "0000:3b:00" };
    lattice_health_event event = {
        .size = sizeof(event),
        .node = "n1",
        .agent = "syslog-health-monitor",
        .check = "SysLogsXIDError",
        .codes = &code,
        .code_count = 1,
        .entities = &gpu,
        .entity_count = 1,
        .action = LATTICE_ACTION_COMPONENT_RESET,
        .flags = LATTICE_HEALTH_FATAL,
    };
    check(lattice_health_add_event(health, &event, now_ms, &error));
}

/* A real program would store the node's part first, and answer once the work is done. */
static void carry_out(lattice_health *health, const char *node, uint64_t now_ms)
{
    const lattice_health_order *order = lattice_health_get_order(health, node);
    if (!order)
        return;
    if (strcmp(order->remedy, "reboot") == 0)
        lattice_health_set_use(health, node, 0, "second boot", now_ms);
    else if (order->kind == LATTICE_HEALTH_VERIFY)
        check(lattice_health_finish_order(health, node, order->id, true, NULL, now_ms, &error));
    else
        check(lattice_health_finish_order(health, node, order->id, false, "the GPU is in use",
                                          now_ms, &error));
}

static void apply_changes(lattice_health *health, uint64_t now_ms)
{
    for (const lattice_health_change *next; (next = lattice_health_next_change(health));) {
        lattice_health_change change = *next;
        if (change.flags & LATTICE_HEALTH_DO_HOLD)
            printf("       -> give %s no more work\n", change.node);
        if (change.flags & LATTICE_HEALTH_DO_LIFT)
            printf("       -> give %s work again\n", change.node);
        if (change.flags & LATTICE_HEALTH_DO_EVICT)
            lattice_health_set_use(health, change.node, 0, NULL, now_ms);
        if (change.flags & LATTICE_HEALTH_DO_ORDER)
            carry_out(health, change.node, now_ms);
    }
}

int main(void)
{
    lattice_health *health;
    check(lattice_health_new(NULL, &health, &error));
    describe_node(health);
    set_policy(health);
    report_xid(health, 0);

    for (unsigned minute = 0; minute < 10; minute++) {
        check(lattice_health_step(health, minute * MINUTE_MS, &error));
        for (const lattice_health_notice *notice; (notice = lattice_health_next_notice(health));)
            printf("%2u min %s: %s\n", minute, notice->node, notice->text);
        apply_changes(health, minute * MINUTE_MS);
    }
    printf("n1 is %s\n",
           lattice_health_stage_name(lattice_health_get_standing(health, "n1")->stage));
    lattice_health_free(health);
    return EXIT_SUCCESS;
}
