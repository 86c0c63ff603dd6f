/* Finds patterns among health events, and reports them as new events: doc/health-analyzer.md.
 *
 * A finding is fatal or a warning. The analyzer never ends a fatal one: an acknowledgement or a
 * verified repair does. It ends a warning with a healthy event, once a window has passed quietly.
 * Times are since 1970, like those of events. */
#ifndef LATTICE_CORE_HEALTH_ANALYZER_ANALYZER_H
#define LATTICE_CORE_HEALTH_ANALYZER_ANALYZER_H

#include "base/arena.h"
#include "base/buffer.h"
#include "core/cel/cel.h"

#define LATTICE__ANALYZER_AGENT "health-events-analyzer"

enum lattice__pattern_kind {
    LATTICE__PATTERN_REPEAT = 1, /* `count` occurrences in a window. 0 selects it too. */
    LATTICE__PATTERN_FLAP = 2,   /* The same, where only a healthy event ends an occurrence. */
    LATTICE__PATTERN_TREND = 3,  /* More in each of three windows, and `count` in the last. */
    LATTICE__PATTERN_RACK = 4,   /* `count` nodes of a rack in a window. Never fatal. */
};

enum lattice__pattern_effect {
    LATTICE__PATTERN_BY_ACTION = 0, /* Fatal unless the action is NONE. */
    LATTICE__PATTERN_HOLDS = 1,
    LATTICE__PATTERN_WARNS = 2,
    LATTICE__PATTERN_OFF = 3,
};

/* A site's rule. With the name of a built-in one it changes that, in the members that it sets. */
struct lattice__pattern {
    const char *name;  /* The check of its findings. */
    const char *match; /* In CEL. */
    /* What is counted apart, between commas: "check", "code", "device", or a type of entity, where
     * '|' gives alternatives. For example "GPU_UUID|PCI,code". NULL: the node is counted whole. */
    const char *by;
    const char *action;  /* A name, such as "CONTACT_SUPPORT", or "CUSTOM:name". NULL: NONE. */
    const char *message; /* Advice, which ends the message of a finding. */
    uint64_t window_ms;
    uint64_t burst_ms; /* A match this soon after the last is the same occurrence. 0: 3 min. */
    uint32_t count;
    enum lattice__pattern_kind kind;
    enum lattice__pattern_effect effect;
};

/* Start with a zeroed one. Calls add to it, also those that fail. */
struct lattice__findings {
    lattice_health_event *events; /* With no NULL text. Save the node of each again. */
    size_t count, capacity;
    bool is_worth_saving; /* The observed node's past has changed by more than one more copy. */
    const char *trouble;  /* Why some rule could not judge the event, for the log; or NULL. */
    struct lattice__arena arena;
};
void lattice__findings_clear(struct lattice__findings *findings);
#define lattice__findings_clear_at_exit lattice__findings_clear

struct lattice__analyzer;

/* With the built-in rules. Fails with NOMEM. */
lattice_status lattice__analyzer_new(struct lattice__analyzer **out, lattice_error *error);
/* Accepts NULL. */
void lattice__analyzer_free(struct lattice__analyzer *analyzer);
DEFINE_OWNED(struct lattice__analyzer, lattice__analyzer_free)

/* Copies the site's rules, in place of its earlier ones. A rule that keeps its name keeps its
 * counts. Fails with INVALID or NOMEM, changing nothing. */
lattice_status lattice__analyzer_set_patterns(struct lattice__analyzer *analyzer,
                                              const struct lattice__pattern *patterns, size_t count,
                                              lattice_error *error);
/* Whether one rule would be taken, so that the reader of a file can name the line. */
lattice_status lattice__pattern_check(const struct lattice__pattern *pattern, lattice_error *error);

/* Give it every event of a known node, as lattice__health_event_copy made it: healthy ones and
 * copies too. It passes over STORE_ONLY events and its own. After NOMEM, give the event again. */
lattice_status lattice__analyzer_observe(struct lattice__analyzer *analyzer,
                                         const lattice_health_event *event,
                                         const struct lattice__cel_node *node, uint64_t now_ms,
                                         struct lattice__findings *findings, lattice_error *error);

/* When to call lattice__analyzer_advance; UINT64_MAX for never. */
uint64_t lattice__analyzer_get_deadline_ms(const struct lattice__analyzer *analyzer);
/* Ends warnings, and drops what is too old to count. Cheap before the deadline. */
lattice_status lattice__analyzer_advance(struct lattice__analyzer *analyzer, uint64_t now_ms,
                                         struct lattice__findings *findings, lattice_error *error);

/* If the event is one of its warnings, that pattern is counted afresh. The caller drops it. */
void lattice__analyzer_dismiss(struct lattice__analyzer *analyzer,
                               const lattice_health_event *event);
/* For a node that starts clean, or is removed. The caller drops all its findings. */
void lattice__analyzer_forget(struct lattice__analyzer *analyzer, const char *node);

/* Appends the node's past: nothing if it has none, some 80 bytes a tally, at most 32 KiB. */
void lattice__analyzer_save(const struct lattice__analyzer *analyzer, const char *node,
                            struct lattice__buffer *out);
/* Replaces the node's past; `size` 0 forgets it. Fails with INVALID or NOMEM, changing nothing. */
lattice_status lattice__analyzer_load(struct lattice__analyzer *analyzer, const char *node,
                                      const void *bytes, size_t size, lattice_error *error);

#endif
