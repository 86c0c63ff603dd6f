/* What one poll finds out about a node's network ports. */
#ifndef LATTICE_CORE_NIC_SNAPSHOT_H
#define LATTICE_CORE_NIC_SNAPSHOT_H

#include "core/nic/settings.h"

/* What a port is, and where. */
struct lattice__nic_place {
    char device[LATTICE__NIC_NAME_BYTES]; /* Such as "mlx5_0" or "eth0". */
    /* These are empty where they are unknown. */
    char address[LATTICE__NIC_NAME_BYTES]; /* Such as "0000:1a:00.1". A rename keeps it. */
    char interface[LATTICE__NIC_NAME_BYTES], model[LATTICE__NIC_NAME_BYTES];
    uint32_t number; /* From 1. */
    bool rdma, ethernet;
    bool bonded; /* An RDMA device that stands for a bond, or a plain interface that is in one. */
    bool has_default_route;
    bool beside_gpu;    /* They share a PCIe switch. */
    bool far_from_gpus; /* The machine has some, but not on this NUMA node. */
    /* Set by lattice__nic_assign_roles(). */
    enum lattice__nic_role role;
    bool role_is_configured;
};

enum lattice__nic_link {
    LATTICE__LINK_UNREADABLE = 0,
    LATTICE__LINK_UP = 1,
    LATTICE__LINK_STARTING = 2, /* It has a peer, but carries no traffic. */
    LATTICE__LINK_DOWN = 3,
};

/* In place of a counter's value. */
#define LATTICE__COUNTER_ABSENT UINT64_MAX
#define LATTICE__COUNTER_UNREADABLE (UINT64_MAX - 1)

struct lattice__nic_reading {
    struct lattice__nic_place place;
    enum lattice__nic_link link;
    char state[64];                              /* In the kernel's words. */
    uint64_t rate_mbps;                          /* 0: unknown. */
    uint64_t counts[LATTICE__MOST_NIC_COUNTERS]; /* One for each rule. */
};

struct lattice__nic_snapshot {
    const struct lattice__nic_reading *readings;
    size_t count;
    uint64_t now_ms; /* Monotonic, and from one origin for the whole boot. */
    bool settled;    /* The machine has been up for long enough that its links should be. */
};

void lattice__nic_assign_roles(const struct lattice__nic_settings *settings,
                               struct lattice__nic_reading *readings, size_t count);
/* False, changing nothing, if the settings do not name the port. */
bool lattice__nic_assign_configured_role(const struct lattice__nic_settings *settings,
                                         struct lattice__nic_place *place);

static inline bool lattice__nic_is_watched(const struct lattice__nic_place *place)
{
    return place->role == LATTICE__NIC_COMPUTE || place->role == LATTICE__NIC_STORAGE;
}

bool lattice__nic_share_a_card(const struct lattice__nic_place *a,
                               const struct lattice__nic_place *b);

/* One line, such as "compute, up at 400 Gb/s", with what is notable in its counters. */
void lattice__nic_describe(const struct lattice__nic_settings *settings,
                           const struct lattice__nic_reading *reading, enum lattice__nic_role role,
                           char *text, size_t capacity);

#endif
