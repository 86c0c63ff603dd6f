/* Error counters: what they held when first seen is the past, and only their rise is judged. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "core/nic/model.h"

/* A window that ran long, as when the monitor was stopped, allows as much more. */
static bool rose_too_fast(const struct lattice__nic_settings *settings,
                          const struct lattice__nic_counter_rule *rule, uint64_t rise,
                          uint64_t elapsed_ms)
{
    uint64_t polls = GREATER(elapsed_ms / settings->period_ms, 1);
    double windows = rule->per_ms ? (double)elapsed_ms / (double)rule->per_ms : (double)polls;
    return (double)rise > (double)rule->above * windows;
}

/* A window opens at the reading before a rise, and is judged only once all of it has passed. */
static void judge_rise(const struct lattice__nic_monitor *monitor, struct port *port,
                       const struct lattice__nic_counter_rule *rule, struct counter *counter,
                       uint64_t now_ms)
{
    uint64_t elapsed_ms = now_ms - LESSER(counter->since_ms, now_ms);
    if (counter->rise == 0 || elapsed_ms < rule->per_ms)
        return;
    if (rose_too_fast(monitor->settings, rule, counter->rise, elapsed_ms)) {
        char limit[80] = "";
        if (rule->above > 0 && rule->per_ms > 0)
            lattice__text_format(
                limit, sizeof(limit), " in %.4g s; the limit is %" PRIu64 " in %g s",
                (double)elapsed_ms / 1000, rule->above, (double)rule->per_ms / 1000);
        else if (rule->above > 0)
            lattice__text_format(limit, sizeof(limit), "; the limit is %" PRIu64 " in a poll",
                                 rule->above);
        lattice__nic_open_fault(monitor, port, true, rule->name, rule->fatal,
                                "%s rose by %" PRIu64 " to %" PRIu64 "%s",
                                strrchr(rule->file, '/') + 1, counter->rise, counter->value, limit);
    }
    counter->rise = counter->since_ms = 0;
}

/* Gives its rise since the last reading. */
static uint64_t judge_counter(const struct lattice__nic_monitor *monitor, struct port *port,
                              size_t index, uint64_t now_ms)
{
    const struct lattice__nic_counter_rule *rule = &monitor->settings->rules[index];
    struct counter *counter = &port->counters[index];
    uint64_t value = port->reading->counts[index];
    if (value >= LATTICE__COUNTER_UNREADABLE)
        return 0;

    bool reset = counter->known && value < counter->value;
    if (reset) {
        char why[LATTICE__NIC_NAME_BYTES + 32];
        lattice__text_format(why, sizeof(why), "%s has been reset", rule->name);
        lattice__nic_close_fault(monitor, port, lattice__nic_find_fault(port, true, rule->name),
                                 why);
    }
    /* A link counts errors while it first trains, and while it has no cable. */
    if (reset || !counter->known || !port->was_up) {
        *counter = (struct counter){
            .known = true,
            .value = value,
            .changed_ms = counter->known && value == counter->value ? counter->changed_ms : now_ms,
            .read_ms = now_ms,
        };
        return 0;
    }

    uint64_t rise = value - counter->value;
    if (rise > 0) {
        if (counter->rise == 0)
            counter->since_ms = counter->read_ms;
        counter->rise += rise;
        counter->value = value;
        counter->changed_ms = now_ms;
    }
    counter->read_ms = now_ms;
    judge_rise(monitor, port, rule, counter, now_ms);
    return rise;
}

/* The settings may have changed since a fault was saved. */
static void follow_rules(const struct lattice__nic_monitor *monitor, struct port *port)
{
    const struct lattice__nic_settings *settings = monitor->settings;
    for (size_t i = port->fault_count; i-- > 0;) {
        struct fault *fault = &port->faults[i];
        if (!fault->of_counter)
            continue;
        size_t at = 0;
        while (at < settings->rule_count && strcmp(settings->rules[at].name, fault->code) != 0)
            at++;
        if (at == settings->rule_count || !port->counters[at].known) {
            lattice__nic_close_fault(monitor, port, fault, "the counter is no longer watched");
        } else if (fault->fatal != settings->rules[at].fatal) {
            struct fault old = *fault;
            lattice__nic_close_fault(monitor, port, fault, "the counter's severity has changed");
            lattice__nic_open_fault(monitor, port, true, old.code, !old.fatal, "%s", old.detail);
        }
    }
}

uint64_t lattice__nic_judge_counters(const struct lattice__nic_monitor *monitor, struct port *port,
                                     uint64_t now_ms)
{
    follow_rules(monitor, port);
    uint64_t drops = 0;
    for (size_t i = 0; i < monitor->settings->rule_count; i++) {
        uint64_t rise = judge_counter(monitor, port, i, now_ms);
        if (rise > 0 && strcmp(monitor->settings->rules[i].file, "counters/link_downed") == 0)
            drops = rise;
    }
    return drops;
}
