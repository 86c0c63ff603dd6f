/* Shared by the commands of health. */
#ifndef LATTICE_CLI_HEALTH_H
#define LATTICE_CLI_HEALTH_H

#include "cli.h"

/* health.c: takes a HealthActResponse. */
int print_acted_on(struct cli *cli, json_t *reply);

/* health_actuators.c */
int show_actuators(struct cli *cli);

/* conformance.c */
/* A fingerprint's first digits, or a site's name for a group. */
json_t *format_group(const json_t *name);
/* The components in which a node differs from its baseline, if any, to follow its details. */
void print_drift(struct cli *cli, const json_t *node);

/* nodes.c: says on stderr how to lift what still holds `nodes`, whose members have these keys. */
void tell_of_remaining_holds(const struct cli *cli, const json_t *nodes, const char *name_key,
                             const char *holds_key);

#endif
