/* What a file of faults does not say, and a replay of the responses to them must assume. */
#ifndef LATTICE_REPLAY_ASSUMPTIONS_H
#define LATTICE_REPLAY_ASSUMPTIONS_H

#include <lattice/health.h>

enum lattice__harm {
    HARM_CRASHES, /* The node seems to be up, and kills its jobs. */
    HARM_DOWN,    /* Any scheduler knows at once that the node is gone. */
    HARM_NONE,
};

/* What a monitor makes of a fault. Those from SIGN_FATAL on are fatal. */
enum lattice__sign {
    SIGN_NONE,
    SIGN_WARNING,
    SIGN_FATAL,
    SIGN_RESET,
    SIGN_REBOOT,
};

struct lattice__fault_rule {
    const char *match; /* A part of a class, in any case. */
    enum lattice__harm harm;
    enum lattice__sign sign;
    const char *check;
};

struct lattice__assumptions {
    uint64_t notice_ms, crash_ms, detect_ms, checkpoint_every_ms, remedy_ms, seed;
    double job_failures, false_alarms, remedy_success;
    lattice_health_options health;
    const struct lattice__fault_rule *rules; /* Tried before the built-in ones. */
    size_t rule_count;
};

struct lattice__assumptions lattice__assumptions_usual(void);
/* NULL if none matches. `fault_class` may be NULL. */
const struct lattice__fault_rule *
lattice__assumptions_find_rule(const struct lattice__assumptions *assumptions,
                               const char *fault_class);

#endif
