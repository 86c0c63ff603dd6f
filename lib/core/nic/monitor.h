/* Judges a node's network ports: snapshots go in, and health events come out. */
#ifndef LATTICE_CORE_NIC_MONITOR_H
#define LATTICE_CORE_NIC_MONITOR_H

#include <lattice/health_event.h>

#include "base/buffer.h"
#include "core/nic/snapshot.h"

struct lattice__nic_monitor;

/* `settings` and `boot_id` must outlive it. Fails with NOMEM. */
lattice_status lattice__nic_monitor_new(const struct lattice__nic_settings *settings,
                                        const char *boot_id, lattice_health_event_fn emit,
                                        void *userdata, struct lattice__nic_monitor **out,
                                        lattice_error *error);
/* Accepts NULL. */
void lattice__nic_monitor_free(struct lattice__nic_monitor *monitor);
DEFINE_OWNED(struct lattice__nic_monitor, lattice__nic_monitor_free)

/* Emits what has changed. Fails with NOMEM, having emitted nothing. */
lattice_status lattice__nic_monitor_step(struct lattice__nic_monitor *monitor,
                                         const struct lattice__nic_snapshot *snapshot,
                                         lattice_error *error);
/* Emits each open fault again. */
void lattice__nic_monitor_restate(struct lattice__nic_monitor *monitor);
/* Ends whatever any monitor has reported. */
void lattice__nic_withdraw_all(lattice_health_event_fn take, void *userdata);
/* The role that it has settled on, which may be older than the one in `place`. */
enum lattice__nic_role lattice__nic_monitor_get_role(const struct lattice__nic_monitor *monitor,
                                                     const struct lattice__nic_place *place);
/* Whether any port, present or not, is one to watch. */
bool lattice__nic_monitor_is_watching(const struct lattice__nic_monitor *monitor);

/* Whether a port is absent that should be there. */
bool lattice__nic_monitor_misses_a_port(const struct lattice__nic_monitor *monitor);

/* The bytes stay the same for as long as the ports do. */
void lattice__nic_monitor_save(const struct lattice__nic_monitor *monitor,
                               struct lattice__buffer *bytes);
/* Before the first step. The bytes may be of another boot, and of other settings. Fails with
 * CORRUPT, UNSUPPORTED or NOMEM, changing nothing. */
lattice_status lattice__nic_monitor_restore(struct lattice__nic_monitor *monitor, const char *bytes,
                                            size_t size, lattice_error *error);

#endif
