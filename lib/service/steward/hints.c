#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "service/steward/steward.h"
#include "system/os/clock.h"

enum {
    FIRST_GAP_MS = 50,
    LONGEST_GAP_MS = 1000,
    LONGEST_SLEEP_MS = 1500, /* That a job which is to be stopped may finish. */
};

void lattice__hints_show(struct lattice__steward *steward, struct lattice__hint hint)
{
    if (memcmp(&hint, &steward->hint, sizeof(hint)) == 0)
        return;
    if (hint.number != steward->hint.number) {
        lattice__callback_withdraw(steward);
        lattice__dmtcp_withdraw(steward);
        lattice__catchers_clear(&steward->catchers);
        steward->was_signalled_before = hint.number == steward->diary.delivered;
        steward->signalled_ms = steward->next_try_ms = 0;
        steward->try_gap_ms = FIRST_GAP_MS;
    }
    steward->hint = hint;
    lattice__page_show(steward->page, &hint);
}

static void deliver_signal(struct lattice__steward *steward)
{
    uint64_t now_ms = lattice__monotonic_ms();
    if (steward->was_signalled_before)
        return;
    if (!lattice__catchers_signal(&steward->catchers)) {
        const char *name = sigabbrev_np(steward->catchers.signal);
        lattice__describe(&steward->obstacle, LATTICE_ERR_STATE, "",
                          "no process on the job's first node has a handler for SIG%s",
                          name ? name : "RT");
    } else if (!steward->signalled_ms) {
        *steward->obstacle.message = '\0';
        steward->signalled_ms = now_ms;
        steward->diary.delivered = steward->hint.number;
        lattice__diary_send(steward);
    } else if (steward->hint.stops && now_ms - steward->signalled_ms >= LONGEST_SLEEP_MS) {
        lattice__catchers_rouse(&steward->catchers);
    }
}

void lattice__hints_deliver(struct lattice__steward *steward)
{
    if (!steward->hint.number || lattice__monotonic_ms() < steward->next_try_ms)
        return;
    PB(CheckpointProtocol) protocol = steward->order->plan->spec->protocol;
    if (protocol == PB_ENUM(CHECKPOINT_PROTOCOL, SIGNAL))
        deliver_signal(steward);
    else if (protocol == PB_ENUM(CHECKPOINT_PROTOCOL, GRPC) && steward->order->is_first)
        lattice__callback_deliver(steward);
    else if (protocol == PB_ENUM(CHECKPOINT_PROTOCOL, DMTCP) && steward->order->is_first)
        lattice__dmtcp_deliver(steward);
    steward->next_try_ms = lattice__monotonic_ms() + steward->try_gap_ms;
    steward->try_gap_ms = LESSER(steward->try_gap_ms * 2, LONGEST_GAP_MS);
}

static void pass_on(const struct lattice__steward *steward, _Atomic uint32_t *word,
                    const char *mark, bool has_value)
{
    uint32_t value = *word;
    char text[16] = "";
    if (has_value)
        snprintf(text, sizeof(text), "%u", value);
    if (value && lattice__mark_put(steward->store.exchange.text, mark, text, NULL) == LATTICE_OK)
        atomic_compare_exchange_strong(word, &value, 0);
}

void lattice__hints_collect(struct lattice__steward *steward)
{
    struct lattice__page *page = steward->page;
    pass_on(steward, &page->defer_ms, LATTICE__DEFER_MARK, true);
    pass_on(steward, &page->started, LATTICE__STARTED_MARK, false);
    pass_on(steward, &page->failed, LATTICE__FAILED_MARK, false);
    pass_on(steward, &page->done, LATTICE__DONE_MARK, false);
}
