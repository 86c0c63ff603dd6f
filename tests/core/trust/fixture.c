#include "fixture.h"

#include <stdio.h>

lattice_trust *trust;
uint64_t now_ms;
char event_texts[4096];

void describe(lattice_trust *engine, lattice_gpu gpu, const char *fingerprint)
{
    char uuid[16], label[32], node[16];
    snprintf(uuid, sizeof(uuid), "GPU-%u", gpu);
    snprintf(node, sizeof(node), "n%u", (gpu + 3) / 4);
    snprintf(label, sizeof(label), "%s:%u", node, (gpu - 1) % 4);
    lattice_trust_gpu description = { sizeof(description), uuid,       label, node,
                                      gpu % 4 ? "a" : "b", fingerprint };
    assert_ok(
        lattice_trust_set_gpu(engine, &description, now_ms, &(lattice_gpu){ 0 }, &last_error));
}

void start_with(uint32_t gpus, lattice_trust_options options)
{
    stop();
    now_ms = START_MS;
    assert_ok(lattice_trust_new(&options, &trust, &last_error));
    for (lattice_gpu gpu = 1; gpu <= gpus; gpu++)
        describe(trust, gpu, "sm_90");
}

void stop(void)
{
    lattice_trust_free(trust);
    trust = NULL;
}

void wait_for(uint64_t ms)
{
    now_ms += ms;
    while (lattice_trust_get_deadline_ms(trust) < now_ms)
        assert_ok(lattice_trust_step(trust, lattice_trust_get_deadline_ms(trust), &last_error));
    assert_ok(lattice_trust_step(trust, now_ms, &last_error));
    ck_assert_uint_gt(lattice_trust_get_deadline_ms(trust), now_ms);
}

void give(lattice_trust_result result)
{
    result.size = sizeof(result);
    result.outcome = result.outcome ? result.outcome : LATTICE_PROBE_PASSED;
    result.time_ms = result.time_ms ? result.time_ms : now_ms;
    assert_ok(lattice_trust_add_result(trust, &result, &last_error));
}

void strike(lattice_gpu gpu, lattice_probe probe, uint32_t unit)
{
    bool is_testing = belief(gpu)->state == LATTICE_TRUST_DEEP_TEST;
    run(gpu, .probe = probe, .outcome = LATTICE_PROBE_MISMATCH, .seed = 77, .wrong_units = &unit,
        .wrong_unit_count = 1, .right_unit_count = 7,
        .purpose = is_testing ? LATTICE_PURPOSE_DEEP_TEST : LATTICE_PURPOSE_SCHEDULED);
}

void convict(lattice_gpu gpu, lattice_probe probe)
{
    for (int i = 0; i < 3; i++)
        strike(gpu, probe, 3);
}

void fail_wholly(lattice_gpu gpu, lattice_purpose purpose, uint64_t seed)
{
    static const uint32_t units[] = { 0, 1, 2, 3, 4, 5, 6, 7 };
    run(gpu, .probe = FMA, .outcome = LATTICE_PROBE_MISMATCH, .purpose = purpose, .seed = seed,
        .wrong_units = units, .wrong_unit_count = 8);
}

void pass_orders(lattice_gpu gpu)
{
    for (const lattice_trust_order *order; lattice_trust_get_orders(trust, gpu, &order);)
        run(gpu, .probe = order->probe, .purpose = order->purpose, .count = order->runs,
            .seed = order->purpose == LATTICE_PURPOSE_WITNESS ? order->seed : 0);
}

lattice_status act(lattice_gpu gpu, lattice_trust_action action)
{
    return lattice_trust_act(trust, gpu, action, "ada", NULL, now_ms, &last_error);
}

void save_and_restore(lattice_gpu gpu)
{
    void *bytes;
    size_t size;
    assert_ok(lattice_trust_save_part(trust, gpu, &bytes, &size, &last_error));
    assert_ok(lattice_trust_restore_part(trust, gpu, bytes, size, &last_error));
    lattice_free(bytes);
}

const lattice_belief *belief(lattice_gpu gpu)
{
    return lattice_trust_get_belief(trust, gpu, now_ms);
}

lattice_trust_order order_of(lattice_gpu gpu, lattice_purpose purpose, uint32_t probe)
{
    const lattice_trust_order *orders;
    for (size_t i = lattice_trust_get_orders(trust, gpu, &orders); i-- > 0;) {
        if (orders[i].purpose == purpose && orders[i].probe == probe)
            return orders[i];
    }
    return (lattice_trust_order){ 0 };
}

size_t count_orders(lattice_gpu gpu)
{
    return lattice_trust_get_orders(trust, gpu, &(const lattice_trust_order *){ NULL });
}

size_t take_events(lattice_trust_event_kind kind)
{
    size_t count = 0;
    event_texts[0] = '\0';
    for (const lattice_trust_event *event; (event = lattice_trust_next_event(trust));) {
        size_t used = strlen(event_texts);
        snprintf(event_texts + used, sizeof(event_texts) - used, "%s|", event->text);
        count += !kind || event->kind == kind;
    }
    return count;
}

const char *account(lattice_gpu gpu)
{
    static char copy[8192];
    char *text;
    assert_ok(lattice_trust_dup_account(trust, gpu, now_ms, &text, &last_error));
    snprintf(copy, sizeof(copy), "%s", text);
    lattice_free(text);
    return copy;
}
