/* A trust engine watches four made-up GPUs, of which one starts to get one FMA run in five wrong.
 *
 *     cc trust.c $(pkg-config --cflags --libs lattice-engines)
 */
#include <stdio.h>
#include <stdlib.h>

#include <lattice/trust.h>

#define MINUTE_MS UINT64_C(60000)
#define FAULT_MS (600 * MINUTE_MS)
#define GPU_COUNT 4
#define LIAR 2

static lattice_error error;

static void check(lattice_status status)
{
    if (status != LATTICE_OK) {
        fprintf(stderr, "%s. %s\n", error.message, error.hint);
        exit(EXIT_FAILURE);
    }
}

/* A real program would run the probe here, with <lattice/probe.h>. */
static void run_probe(lattice_trust *trust, lattice_gpu gpu, uint32_t probe,
                      lattice_purpose purpose, uint64_t now_ms)
{
    static const uint32_t bad_sm = 3;
    static uint64_t runs;
    bool is_wrong = gpu == LIAR && now_ms >= FAULT_MS && ++runs % 5 == 0;
    lattice_trust_result result = {
        .size = sizeof(result),
        .gpu = gpu,
        .probe = probe,
        .outcome = is_wrong ? LATTICE_PROBE_MISMATCH : LATTICE_PROBE_PASSED,
        .purpose = purpose,
        .time_ms = now_ms,
        .wrong_units = &bad_sm,
        .wrong_unit_count = is_wrong,
        .right_unit_count = 132 - is_wrong,
        .temperature_celsius = is_wrong ? 84 : 61,
    };
    check(lattice_trust_add_result(trust, &result, &error));
}

int main(void)
{
    lattice_trust *trust = NULL;
    check(lattice_trust_new(NULL, &trust, &error));
    for (int i = 0; i < GPU_COUNT; i++) {
        char uuid[16], label[16];
        snprintf(uuid, sizeof(uuid), "GPU-%04d", i);
        snprintf(label, sizeof(label), "n1:%d", i);
        lattice_trust_gpu description = {
            .size = sizeof(description), .uuid = uuid, .label = label, .node = "n1"
        };
        lattice_gpu gpu;
        check(lattice_trust_set_gpu(trust, &description, 0, &gpu, &error));
    }

    uint64_t now_ms = 0;
    for (bool is_caught = false; !is_caught; now_ms += 1000) {
        check(lattice_trust_step(trust, now_ms, &error));
        for (lattice_gpu gpu = 1; gpu <= GPU_COUNT; gpu++) {
            const lattice_trust_order *orders;
            if (now_ms % MINUTE_MS == 0)
                run_probe(trust, gpu, LATTICE_PROBE_FMA, LATTICE_PURPOSE_SCHEDULED, now_ms);
            else if (lattice_trust_get_orders(trust, gpu, &orders))
                run_probe(trust, gpu, orders[0].probe, orders[0].purpose, now_ms);
        }
        for (const lattice_trust_event *event; (event = lattice_trust_next_event(trust));) {
            if (*event->text)
                printf("%6.0f s  %s\n", (double)event->time_ms / 1000, event->text);
            is_caught |= event->state == LATTICE_TRUST_QUARANTINED;
        }
    }

    char *account = NULL;
    check(lattice_trust_dup_account(trust, LIAR, now_ms, &account, &error));
    printf("\n%s", account);
    lattice_free(account);
    lattice_trust_free(trust);
    return EXIT_SUCCESS;
}
