/* What the NIC monitor remembers. */
#ifndef LATTICE_CORE_NIC_MODEL_H
#define LATTICE_CORE_NIC_MODEL_H

#include "core/nic/monitor.h"

/* The codes of the state checks. Those of the degradation checks are the counters' names. */
#define CODE_DOWN "LINK_DOWN"
#define CODE_NOT_ACTIVE "LINK_NOT_ACTIVE"
#define CODE_NEVER_UP "LINK_NEVER_UP"
#define CODE_SLOW "LINK_SLOW"
#define CODE_FLAPPING "LINK_FLAPPING"
#define CODE_UNREADABLE "LINK_UNREADABLE"
#define CODE_VANISHED "DEVICE_VANISHED"
#define CODE_TOO_FEW "TOO_FEW_PORTS"
enum {
    STATE_CODE_COUNT = 8
};

struct fault {
    char code[LATTICE__NIC_NAME_BYTES];
    char detail[192]; /* The message, after the port's name. */
    bool of_counter, fatal;
    bool outlived_reboot; /* And is yet to be reported in this boot. */
};

struct counter {
    bool known;
    uint64_t value;
    uint64_t changed_ms;
    uint64_t read_ms;        /* Not saved, as it changes at every poll. */
    uint64_t rise, since_ms; /* Of the open window. There is none while `rise` is 0. */
};

/* When a link last went down, the latest first. */
struct drops {
    uint64_t at_ms[LATTICE__MOST_FLAP_DROPS];
    uint32_t count;
};

struct port {
    struct lattice__nic_place place;
    enum lattice__nic_link link; /* As it was last read. */
    bool introduced;             /* It has been seen on a settled machine, and its role is fixed. */
    bool was_up;                 /* In this boot. */
    bool had_cable;              /* It failed in an earlier boot, and has not been up since. */
    bool of_earlier_boot;        /* It has not been seen in this one. */
    uint32_t peers_live; /* If it was found down: how many live ports its card should have. */
    uint64_t best_mbps;
    uint64_t absent_polls, unreadable_polls; /* In a row, and only up to what makes a fault. */
    /* Either can miss a drop: one falls between polls, and a counter can be stuck. */
    struct drops seen_drops, counted_drops;
    struct counter *counters; /* One for each rule. */
    struct fault *faults;     /* With room for all that it can have. */
    size_t fault_count;

    /* The rest is not saved. */
    const struct lattice__nic_reading *reading; /* During a step. NULL if it is absent. */
    struct lattice__nic_place former;           /* At the start of the step. */
};

/* A bond goes on without one of its members. */
static inline bool is_vital(const struct port *port)
{
    return port->place.rdma || !port->place.bonded;
}

struct lattice__nic_monitor {
    const struct lattice__nic_settings *settings;
    const char *boot_id;
    lattice_health_event_fn emit;
    void *userdata;
    struct port *ports;
    size_t port_count, port_capacity;
    struct port node;       /* Bears the faults of no one port. */
    uint32_t earlier_ports; /* How many were watched in the last boot. */
    bool has_baseline;      /* Whatever an earlier boot reported has been withdrawn. */
    bool rebooted;          /* The ports are still those of an earlier boot. */
};

/* Gives a zeroed port its arrays, with room for `old_faults` more. False leaves it to be cleared.
 */
bool lattice__nic_port_init(const struct lattice__nic_monitor *monitor, struct port *port,
                            size_t old_faults);
void lattice__nic_port_clear(struct port *port);
void lattice__nic_ports_free(struct lattice__nic_monitor *monitor);

/* faults.c */
struct fault *lattice__nic_find_fault(const struct port *port, bool of_counter, const char *code);
void lattice__nic_report(const struct lattice__nic_monitor *monitor, const struct port *port,
                         const struct fault *fault);
/* Does nothing if it is open already. */
void lattice__nic_open_fault(const struct lattice__nic_monitor *monitor, struct port *port,
                             bool of_counter, const char *code, bool fatal, const char *format, ...)
    PRINTF_LIKE(6, 7);
/* Accepts NULL. The last fault takes its place. */
void lattice__nic_close_fault(const struct lattice__nic_monitor *monitor, struct port *port,
                              struct fault *fault, const char *why);
void lattice__nic_report_all(const struct lattice__nic_monitor *monitor, const struct port *port);
/* Reports faults under their ports' new names, and only then withdraws them under the former. */
void lattice__nic_report_renames(const struct lattice__nic_monitor *monitor);
/* Says that a port's link has no fault. */
void lattice__nic_report_sound(const struct lattice__nic_monitor *monitor, const struct port *port,
                               const char *detail);
/* Withdraws everything under each check that has no open fault. */
void lattice__nic_report_baseline(const struct lattice__nic_monitor *monitor);

/* counters.c. Gives how often the link has gone down since the last reading. */
uint64_t lattice__nic_judge_counters(const struct lattice__nic_monitor *monitor, struct port *port,
                                     uint64_t now_ms);

/* links.c */
void lattice__nic_judge_link(const struct lattice__nic_monitor *monitor, struct port *port,
                             const struct lattice__nic_snapshot *snapshot, uint64_t counted_drops);

/* peers.c. A port's peers are the RDMA ports of this step with its role and link layer. */
/* Whether its card has a link up that is no peer's, such as the one for management. */
bool lattice__nic_card_has_other_use(const struct lattice__nic_monitor *monitor,
                                     const struct port *port);
uint32_t lattice__nic_count_live_on_card(const struct lattice__nic_monitor *monitor,
                                         const struct port *port);
/* The most common count among the other cards that have any live port; 0 if none has. */
uint32_t lattice__nic_count_live_on_peers(const struct lattice__nic_monitor *monitor,
                                          const struct port *port);
/* The rate of most other ports of its model; 0 if there are too few, or they do not agree. */
uint64_t lattice__nic_find_rate_of_peers(const struct lattice__nic_monitor *monitor,
                                         const struct port *port);

#endif
