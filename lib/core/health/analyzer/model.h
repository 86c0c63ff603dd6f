/* What the analyzer's files share. */
#ifndef LATTICE_CORE_HEALTH_ANALYZER_MODEL_H
#define LATTICE_CORE_HEALTH_ANALYZER_MODEL_H

#include <string.h>

#include "base/list.h"
#include "base/map.h"
#include "base/memory.h"
#include "core/health/analyzer/analyzer.h"

#define SECOND_MS UINT64_C(1000)
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS UINT64_C(3600000)
#define DAY_MS (24 * HOUR_MS)
#define LATEST_TIME_MS (UINT64_C(1) << 48)

enum {
    MOST_SITE_RULES = 64,
    MOST_NODES = 100000,
    MOST_TALLIES = 64,  /* Of a node. */
    MOST_WARNINGS = 16, /* Of a node. */
    MOST_OCCURRENCES = 32,
    MOST_DEVICE_PARTS = 4,
    SLICES_IN_A_WINDOW = 10,
    TREND_SLICES = 3 * SLICES_IN_A_WINDOW,
    LONGEST_RULE_NAME = 64,
    LONGEST_SUBJECT = 200,
};

struct built_in {
    struct lattice__pattern pattern; /* A NULL name ends the table. */
    /* Matches a fault that goes on being logged, now and then, until it is repaired. */
    const char *lingering;
};
extern const struct built_in lattice__built_in_patterns[];

struct rule {
    struct lattice__pattern pattern; /* With every default filled in. */
    struct lattice__cel *match, *lingering;
    uint64_t id;
    uint32_t action;
    const char *custom_action;
    bool is_fatal;
};

struct rules {
    struct rule *items;
    size_t count;
    struct lattice__arena arena;
};

/* Hashes of what says whether a healthy event is about a fault. */
struct origin {
    uint32_t source, code; /* `code` 0: it has none. */
    uint32_t part_count;
    struct {
        uint32_t type, value;
    } parts[MOST_DEVICE_PARTS];
};

/* What one rule has seen of one subject. */
struct rule_tally {
    uint64_t rule, subject;
    uint64_t last_ms, lingering_ms; /* By the node's clock. */
    uint64_t expires_ms;            /* By ours. */
    struct origin origin;           /* Of the last match. */
    uint32_t is_open;               /* No healthy event has come since. */
    uint32_t count;
    /* When each occurrence began, oldest first. For a trend, how many began in each slice of time,
     * from that of `last_ms` backwards. */
    uint64_t history[MOST_OCCURRENCES];
};

struct warning {
    uint64_t rule, subject, until_ms;
    uint32_t is_about_rack;
    char check[LONGEST_RULE_NAME + 1], text[LONGEST_SUBJECT + 1];
};

struct rack {
    struct lattice__list pasts;
    char name[];
};

struct past {
    struct rule_tally *tallies;
    struct warning *warnings;
    size_t tally_count, tally_capacity, warning_count, warning_capacity;
    struct rack *rack; /* May be NULL. */
    struct lattice__list in_rack, in_all;
    char node[];
};

struct lattice__analyzer {
    struct rules rules;
    struct lattice__map pasts, racks;
    struct lattice__list all_pasts;
    uint64_t deadline_ms;
};

/* An event that a rule has matched. */
struct sighting {
    const struct rule *rule;
    const lattice_health_event *event;
    const char *subject;
    uint64_t time_ms, now_ms;
    bool is_lingering;
};

/* FNV-1a, with the NUL. Saved pasts hold its results, so it must not change. Start from 0. */
static inline uint64_t hash_text(uint64_t hash, const char *text)
{
    hash ^= UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0, size = strlen(text); i <= size; i++)
        hash = (hash ^ (unsigned char)text[i]) * UINT64_C(0x100000001b3);
    return hash;
}

/* rules.c. `*rules` starts zeroed, and must be cleared also after a failure. */
lattice_status lattice__rules_build(struct rules *rules, const struct lattice__pattern *patterns,
                                    size_t count, lattice_error *error);
void lattice__rules_clear(struct rules *rules);
#define lattice__rules_clear_at_exit lattice__rules_clear

/* subject.c */
lattice_status lattice__subject_check(const char *by, lattice_error *error);
/* Writes words such as "PCI 0000:3b:00, code 31". False if the event lacks an entity of `by`. */
bool lattice__subject_write(const char *by, const lattice_health_event *event,
                            struct lattice__buffer *out);
/* Whether an entity is a device, and not a detail of one failure, such as a register. */
bool lattice__entity_is_device(const char *type);
struct origin lattice__origin_of(const lattice_health_event *event);
bool lattice__origin_clears(const struct origin *healthy, const struct origin *fault);

/* past.c */
struct past *lattice__past_new(const char *node);
void lattice__past_free(struct past *past);
DEFINE_OWNED(struct past, lattice__past_free)
/* Takes `past`, in place of any that its node had. These two are false when memory runs out. */
bool lattice__past_adopt(struct lattice__analyzer *analyzer, struct past *past, const char *rack);
bool lattice__past_move(struct lattice__analyzer *analyzer, struct past *past, const char *rack);
struct rule_tally *lattice__past_find_tally(const struct past *past, uint64_t rule,
                                            uint64_t subject);
struct warning *lattice__past_find_warning(const struct past *past, uint64_t rule,
                                           uint64_t subject);
/* May drop another to make room. NULL when memory runs out. */
struct rule_tally *lattice__past_add_tally(struct past *past, uint64_t rule, uint64_t subject);
void lattice__past_set_deadline(struct lattice__analyzer *analyzer, const struct past *past);

/* counting.c. Whether the sighting is a new occurrence. */
bool lattice__tally_count(struct rule_tally *tally, const struct sighting *sighting);
/* Gives the occurrences of three windows, oldest first. */
bool lattice__tally_is_rising(const struct rule_tally *tally, uint32_t least, uint64_t sums[3]);

/* findings.c. `evidence` starts the message. */
lattice_status lattice__findings_raise(struct lattice__findings *findings, const struct past *past,
                                       const struct sighting *sighting, const char *evidence,
                                       lattice_error *error);
lattice_status lattice__findings_end(struct lattice__findings *findings, const struct past *past,
                                     const struct warning *warning, uint64_t now_ms,
                                     lattice_error *error);

#endif
