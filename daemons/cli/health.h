/* Shared by the commands of health. */
#ifndef LATTICE_CLI_HEALTH_H
#define LATTICE_CLI_HEALTH_H

#include "cli.h"

/* health.c: takes a HealthActResponse. */
int print_acted_on(struct cli *cli, json_t *reply);

/* health_actuators.c */
int show_actuators(struct cli *cli);

/* nodes.c: says on stderr how to lift what still holds `nodes`, whose members have these keys. */
void tell_of_remaining_holds(const struct cli *cli, const json_t *nodes, const char *name_key,
                             const char *holds_key);

#endif
