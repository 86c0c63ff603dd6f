/* The one true order of commands: each as the first member applied it. They are also applied to a
 * state that never crashes and is never restored, and that state is checked after each. */
#ifndef LATTICE_TESTS_SIMULATION_HISTORY_H
#define LATTICE_TESTS_SIMULATION_HISTORY_H

#include "member.h"

enum {
    MOST_REQUESTS = 512
};

void history_open(void);
void history_close(void);
const lattice_state *history_get_state(void);

/* The member has just applied the command. */
void history_compare(const struct member *member, const lattice_command *command,
                     const lattice_verdict *verdict);
/* The member has applied every command, so its state must be the true one. */
void history_compare_state(const struct member *member);
void history_on_launch(uint64_t job_id, uint32_t attempt, unsigned node);

/* Requests are numbered by their ids. These give 0 and false until it is so. */
uint64_t history_get_job(unsigned request);
bool history_has_final_record(uint64_t job_id);

#endif
