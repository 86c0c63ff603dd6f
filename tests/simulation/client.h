/* Users and operators. Each request is repeated, under the same id, until it is answered. */
#ifndef LATTICE_TESTS_SIMULATION_CLIENT_H
#define LATTICE_TESTS_SIMULATION_CLIENT_H

#include "member.h"

/* client.c */
void clients_open(void);
void clients_close(void);
void clients_step(void);
bool clients_are_answered(void);
/* Takes the members of a command as JSON, with ' for " and # for the request's number. */
void request(const char *format, ...) PRINTF_LIKE(1, 2);
/* Both fail unless each job that was acknowledged is there. */
void clients_check_leader(const struct member *leader);
void clients_check_ledger(void);

/* workload.c */
void workload_open(void);
void workload_step(void);

#endif
