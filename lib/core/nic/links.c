/* A link's state, its rate and its flaps. A new fault opens before the one that it replaces closes,
 * so that the node never seems well in between. */
#include <string.h>

#include "base/text.h"
#include "core/nic/model.h"

static void end(const struct lattice__nic_monitor *monitor, struct port *port, const char *code,
                const char *why)
{
    lattice__nic_close_fault(monitor, port, lattice__nic_find_fault(port, false, code), why);
}

static bool has(const struct port *port, const char *code)
{
    return lattice__nic_find_fault(port, false, code) != NULL;
}

static void record_drops(struct drops *drops, uint64_t count, uint64_t now_ms)
{
    for (uint64_t i = 0; i < LESSER(count, LATTICE__MOST_FLAP_DROPS); i++) {
        memmove(&drops->at_ms[1], &drops->at_ms[0], sizeof(drops->at_ms) - sizeof(drops->at_ms[0]));
        drops->at_ms[0] = now_ms;
        drops->count += drops->count < LATTICE__MOST_FLAP_DROPS;
    }
}

static uint32_t count_recent(struct drops *drops, uint64_t window_ms, uint64_t now_ms)
{
    while (drops->count > 0 && now_ms - drops->at_ms[drops->count - 1] >= window_ms)
        drops->count--;
    return drops->count;
}

static void judge_flaps(const struct lattice__nic_monitor *monitor, struct port *port,
                        uint64_t counted_drops, uint64_t now_ms)
{
    const struct lattice__nic_settings *settings = monitor->settings;
    bool dropped = port->was_up && port->link != LATTICE__LINK_DOWN &&
                   port->reading->link == LATTICE__LINK_DOWN;
    record_drops(&port->seen_drops, dropped, now_ms);
    record_drops(&port->counted_drops, counted_drops, now_ms);
    uint32_t seen = count_recent(&port->seen_drops, settings->flap_window_ms, now_ms);
    uint32_t counted = count_recent(&port->counted_drops, settings->flap_window_ms, now_ms);
    uint32_t drops = GREATER(seen, counted);
    if (drops == 0 || settings->flap_drops == 0)
        end(monitor, port, CODE_FLAPPING, "the link has stopped flapping");
    else if (drops >= settings->flap_drops)
        lattice__nic_open_fault(monitor, port, false, CODE_FLAPPING, is_vital(port),
                                "the link went down %u times within %g s", drops,
                                (double)settings->flap_window_ms / 1000);
}

static void judge_rate(const struct lattice__nic_monitor *monitor, struct port *port)
{
    uint64_t rate = port->reading->rate_mbps;
    if (rate == 0)
        return;
    port->best_mbps = GREATER(port->best_mbps, rate);
    uint64_t usual = lattice__nic_find_rate_of_peers(monitor, port);
    if (rate >= port->best_mbps && rate >= usual)
        end(monitor, port, CODE_SLOW, "the link is at its full rate");
    else
        lattice__nic_open_fault(monitor, port, false, CODE_SLOW, false,
                                "the link runs at %g Gb/s, but %s at %g", (double)rate / 1000,
                                usual > rate ? "its peers" : "ran before",
                                (double)(usual > rate ? usual : port->best_mbps) / 1000);
}

static void judge_up(const struct lattice__nic_monitor *monitor, struct port *port)
{
    static const char *const cured[] = { CODE_DOWN, CODE_NOT_ACTIVE, CODE_NEVER_UP };
    port->was_up = true;
    port->had_cable = false;
    port->peers_live = 0;
    judge_rate(monitor, port);
    for (size_t i = 0; i < ARRAY_LENGTH(cured); i++)
        end(monitor, port, cured[i], "the link is up");
}

/* Nothing tells a broken link from an empty socket, but for how the other cards are cabled. */
static void judge_never_up(const struct lattice__nic_monitor *monitor, struct port *port)
{
    const char *state = port->reading->state;
    uint32_t live = lattice__nic_count_live_on_card(monitor, port);
    uint32_t usual = lattice__nic_count_live_on_peers(monitor, port);
    if (lattice__nic_card_has_other_use(monitor, port)) {
        port->peers_live = 0;
        end(monitor, port, CODE_DOWN, "its card is in other use");
        end(monitor, port, CODE_NEVER_UP, "its card is in other use");
    } else if (!port->introduced && live < usual) {
        port->peers_live = usual;
        lattice__nic_open_fault(monitor, port, false, CODE_DOWN, true,
                                "the link is down (%s), and its card has %u live ports where "
                                "others like it have %u",
                                state, live, usual);
    } else if (!port->introduced && port->place.rdma && live == 0 && !has(port, CODE_DOWN)) {
        lattice__nic_open_fault(monitor, port, false, CODE_NEVER_UP, false,
                                "the link has not been seen up (%s); if it has no cable, list it "
                                "under \"ignore\"",
                                state);
    } else if (live > 0 && live >= port->peers_live) {
        port->peers_live = 0;
        end(monitor, port, CODE_DOWN, "its card has as many live ports as the others");
        end(monitor, port, CODE_NEVER_UP, "its card has a live port");
    }
}

static void judge_down(const struct lattice__nic_monitor *monitor, struct port *port, bool settled)
{
    const char *state = port->reading->state;
    if (port->was_up || (port->had_cable && settled))
        lattice__nic_open_fault(monitor, port, false, CODE_DOWN, is_vital(port),
                                "the link is down (%s)", state);
    else if (settled)
        judge_never_up(monitor, port);
    else
        return;
    end(monitor, port, CODE_NOT_ACTIVE, "the link is down instead");
    end(monitor, port, CODE_SLOW, "the link is down instead");
}

static void judge_starting(const struct lattice__nic_monitor *monitor, struct port *port,
                           bool settled)
{
    if ((port->was_up || settled) && !has(port, CODE_DOWN))
        lattice__nic_open_fault(monitor, port, false, CODE_NOT_ACTIVE, false,
                                "the link carries no traffic (%s)%s", port->reading->state,
                                port->place.ethernet ? "" : "; check the subnet manager");
    end(monitor, port, CODE_NEVER_UP, "the link has a peer");
}

/* Reports a port that has no history, unless a fault of its link has done so. */
static void introduce(const struct lattice__nic_monitor *monitor, struct port *port)
{
    port->introduced = true;
    for (size_t i = 0; i < port->fault_count; i++) {
        if (!port->faults[i].of_counter)
            return;
    }
    char text[768];
    if (port->link == LATTICE__LINK_UP)
        lattice__nic_describe(monitor->settings, port->reading, port->place.role, text,
                              sizeof(text));
    else
        lattice__text_format(text, sizeof(text), "%s, taken to have no cable (%s)",
                             lattice__nic_role_name(port->place.role), port->reading->state);
    lattice__nic_report_sound(monitor, port, text);
}

void lattice__nic_judge_link(const struct lattice__nic_monitor *monitor, struct port *port,
                             const struct lattice__nic_snapshot *snapshot, uint64_t counted_drops)
{
    enum lattice__nic_link link = port->reading->link;
    judge_flaps(monitor, port, counted_drops, snapshot->now_ms);
    if (link == LATTICE__LINK_UNREADABLE) {
        port->unreadable_polls += port->unreadable_polls < monitor->settings->vanished_polls;
        if (port->unreadable_polls >= monitor->settings->vanished_polls ||
            (snapshot->settled && !port->introduced))
            lattice__nic_open_fault(monitor, port, false, CODE_UNREADABLE, false,
                                    "its state cannot be read (%s)", port->reading->state);
        return;
    }

    if (link == LATTICE__LINK_UP)
        judge_up(monitor, port);
    else if (link == LATTICE__LINK_DOWN)
        judge_down(monitor, port, snapshot->settled);
    else
        judge_starting(monitor, port, snapshot->settled);
    port->link = link;
    port->unreadable_polls = 0;
    end(monitor, port, CODE_UNREADABLE, "its state can be read");
    /* Until then, a device that is back may yet prove to be down. */
    if (link == LATTICE__LINK_UP || port->was_up || snapshot->settled)
        end(monitor, port, CODE_VANISHED, "the device is back");

    if (snapshot->settled && !port->introduced)
        introduce(monitor, port);
}
