/* One engine with nodes n0, n1 and so on, and a host that applies what it says. */
#ifndef LATTICE_TESTS_CORE_HEALTH_FIXTURE_H
#define LATTICE_TESTS_CORE_HEALTH_FIXTURE_H

#include <lattice/health.h>

#include "../../support/test.h"

#define SECONDS(count) ((count)*UINT64_C(1000))
#define MINUTES(count) ((count)*SECONDS(60))
#define HOURS(count) ((count)*MINUTES(60))
#define START_MS UINT64_C(1800000000000)

extern lattice_health *health;
extern uint64_t now_ms;

/* What the host has been told. */
extern struct told {
    size_t changes, holds, lifts, evictions, orders;
    size_t notices, of_kind[LATTICE_HEALTH_ON_JOB + 1];
    size_t open_alerts;
    char alerts[256][64];
    char last_text[LATTICE_HEALTH_ON_JOB + 1][512];
} told;

const char *name_of(size_t node);
/* Each node can have its GPUs reset and be rebooted. */
void start(size_t node_count, lattice_health_options options);
void stop(void);
/* `remedies` is between spaces. */
void describe(const char *name, const char *remedies, const char *label, const char *value);

/* Each of these steps the engine, and takes its changes and notices. */
void pass(uint64_t span_ms);
void set_use(const char *node, uint32_t use, const char *boot_id);
void act(const char *node, lattice_health_act_kind kind, uint64_t fault);
void finish(const char *node, bool has_succeeded);

struct sighting {
    const char *node;  /* NULL: n0. */
    const char *check; /* NULL: that of Xids. */
    const char *code, *gpu, *custom_action;
    uint32_t flags, action, strategy;
    uint64_t time_ms;
};
lattice_status add_sighting(lattice_health *engine, struct sighting sighting);
void report(struct sighting sighting);
#define REPORT(...) report((struct sighting){ __VA_ARGS__ })
#define FATAL(...) REPORT(.flags = LATTICE_HEALTH_FATAL, __VA_ARGS__)
#define HEALTHY(...) REPORT(.flags = LATTICE_HEALTH_HEALTHY, __VA_ARGS__)
#define XID_95 .code = "95", .gpu = "GPU-a", .action = LATTICE_ACTION_COMPONENT_RESET
#define XID_79 .code = "79", .gpu = "GPU-b", .action = LATTICE_ACTION_RESTART_BM

const lattice_health_standing *standing(const char *node);
const lattice_health_fault *fault_of(const char *node, size_t index);
/* The remedy, "verify" or "". */
const char *ordered(const char *node);
#define assert_stage(node, name) \
    ck_assert_str_eq(lattice_health_stage_name(standing(node)->stage), name)

#endif
