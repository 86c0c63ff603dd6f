/* Sends one message, and says whether to try again. It blocks, so it belongs on its own thread. */
#ifndef LATTICE_SYSTEM_ALERT_COURIER_H
#define LATTICE_SYSTEM_ALERT_COURIER_H

#include "system/alert/receivers.h"
#include "system/net/curl.h"

/* Set the first two members. The caller frees `curl`, which is made on first use. */
struct lattice__courier {
    const struct lattice__receivers *receivers;
    int cancel_fd;
    struct lattice__curl *curl;
};

struct lattice__sending {
    enum lattice__delivery delivery;
    uint64_t retry_after_ms; /* 0 if the receiver did not say. */
    char problem[256];       /* It has no secret. Even a delivered mail may have one. */
    bool had_nothing_to_say;
};

struct lattice__sending lattice__courier_send_alerts(struct lattice__courier *courier,
                                                     const struct lattice__receiver *receiver,
                                                     const struct lattice__alert_batch *batch);
struct lattice__sending lattice__courier_send_letter(struct lattice__courier *courier,
                                                     const PB(Letter) *letter);

#endif
