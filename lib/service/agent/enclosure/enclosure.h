/* The agent's side of uenvs, containers, scratch space and the site's scripts. Supervisors do the
 * work. */
#ifndef LATTICE_SERVICE_AGENT_ENCLOSURE_ENCLOSURE_H
#define LATTICE_SERVICE_AGENT_ENCLOSURE_ENCLOSURE_H

#include "service/agent/agent.h"
#include "system/os/worker.h"

struct lattice__agent_enclosure {
    const char *scratch_parent;
    bool has_nvme_scratch;
    struct lattice__worker *worker; /* NULL until there is something to clean up. */
    struct lattice__work sweep;
};

static inline bool lattice__has_scripts(const struct lattice__site_scripts_config *config)
{
    return config->scripts && *config->scripts;
}

/* Whether its supervisor may take long to start, or its node may turn it away. Steps wait for such
 * a supervisor, and the job's first node waits for the others. */
bool lattice__attempt_is_prepared_first(const struct lattice__attempt *attempt);

/* With commas. Lack of memory sets `arena->failed`. */
char *lattice__attempt_join_gpus(const struct lattice__attempt *attempt,
                                 struct lattice__arena *arena);

/* software.c */

/* Does nothing for an empty one. */
void lattice__setup_add_notice(struct lattice__arena *arena, PB(Setup) *setup, const char *notice);
/* `software` may be NULL. While an image is fetched this sets
 * `*is_waiting`, and the setup is not whole: ask again when the agent reconciles. */
lattice_status lattice__setup_add_software(struct lattice__attempt *attempt,
                                           const PB(Software) *software,
                                           struct lattice__arena *arena, PB(Setup) *setup,
                                           bool *is_waiting, lattice_error *error);

/* containers.c */

lattice_status lattice__containers_check(const struct lattice__agent_config *config,
                                         lattice_error *error);
/* The same, for `software` that has an image. */
lattice_status lattice__setup_add_container(struct lattice__attempt *attempt,
                                            const PB(Software) *software,
                                            struct lattice__arena *arena, PB(Setup) *setup,
                                            bool *is_waiting, lattice_error *error);

/* cleanup.c: what a supervisor that died has left undone. */

lattice_status lattice__cleanup_sweep(struct lattice__agent *agent, lattice_error *error);
bool lattice__cleanup_settle(struct lattice__attempt *attempt);
void lattice__cleanup_drop(struct lattice__attempt *attempt, bool is_forgotten);

#endif
