/* Marks the jobs in the window of each card that is quarantined. The state marks what is submitted
 * after their marks, so a card is traced again until nothing came in between. */
#include "service/server/server.h"
#include "system/history/trace.h"

enum {
    MARKS_PER_COMMAND = 512,
    /* A trace never comes out clean if the state is dropping its marks. */
    MOST_PASSES = 4,
    RETRY_MS = 1000,
    /* If marks take longer than this, the history is in trouble, and reads go on without them. */
    IMMINENT_MS = 5000,
};

struct pass {
    struct lattice__inquiry inquiry;
    struct lattice__trace trace;
    uint64_t revision;
};

static lattice_status run_trace(struct lattice__inquiry *inquiry, sqlite3 *index,
                                lattice_error *error)
{
    return lattice__trace_run(&((struct pass *)inquiry)->trace, index, error);
}

static void go_on(struct lattice__server *server, const lattice_error *failure)
{
    server->marking.is_busy = false;
    if (!server->is_leading)
        return;
    if (failure)
        lattice__log(&server->service.log, LATTICE_LOG_WARNING,
                     "cannot mark the jobs of a quarantined GPU: %s", failure->message);
    lattice__timer_start(server->marking.timer, failure ? RETRY_MS : 0);
}

static void on_marked(const lattice_verdict *verdict, void *server)
{
    go_on(server, verdict->refusal.status ? &verdict->refusal : NULL);
}

static lattice_status propose_marks(struct lattice__server *server, const struct pass *pass,
                                    lattice_error *error)
{
    const struct lattice__trace *trace = &pass->trace;
    PB(Mark) marks[MARKS_PER_COMMAND], *pointers[MARKS_PER_COMMAND];
    PB(Recall) recall = PB_INIT(RECALL);
    recall.uuid = (char *)trace->uuid;
    recall.since_ms = trace->since_ms;
    recall.marks = pointers;
    for (size_t i = 0; i < trace->count; i++) {
        if (lattice__state_mark(server->state, trace->found[i]->id))
            continue;
        if (recall.n_marks == MARKS_PER_COMMAND) {
            TRY(lattice__server_propose(server, &PB_COMMAND(RECALL, .recall = &recall), NULL, NULL,
                                        error));
            recall.n_marks = 0;
        }
        marks[recall.n_marks] = lattice__touched_mark(trace->found[i]);
        pointers[recall.n_marks] = &marks[recall.n_marks];
        recall.n_marks++;
    }
    if (!recall.n_marks || ++server->marking.passes == MOST_PASSES) {
        recall.completes = pass->revision;
        server->marking.passes = 0;
    }
    if (recall.completes && trace->is_truncated)
        lattice__log(&server->service.log, LATTICE_LOG_WARNING,
                     "GPU %s touched more jobs than the %d that are marked", trace->uuid,
                     LATTICE__MOST_TRACED);
    return lattice__server_propose(server, &PB_COMMAND(RECALL, .recall = &recall), on_marked,
                                   server, error);
}

static void conclude(struct lattice__inquiry *inquiry, const lattice_error *failure)
{
    struct lattice__server *server = inquiry->server;
    lattice_error error;
    if (failure || !server->is_leading)
        go_on(server, failure);
    else if (propose_marks(server, (struct pass *)inquiry, &error) != LATTICE_OK)
        go_on(server, &error);
}

static lattice_status start_pass(struct lattice__server *server, const struct lattice__card *card,
                                 lattice_error *error)
{
    struct pass *pass = lattice__calloc(1, sizeof(*pass));
    if (!pass)
        return lattice__fail_nomem(error);
    *pass = (struct pass){ { .lane = LATTICE__TRACER, .query = run_trace, .conclude = conclude },
                           .revision = card->window->revision };
    struct lattice__arena *arena = &pass->inquiry.arena;
    pass->trace = (struct lattice__trace){ arena,
                                           lattice__arena_strdup(arena, card->uuid),
                                           card->window->since_ms,
                                           card->window->until_ms,
                                           card->earlier,
                                           .omits_unsure = true };
    if (!arena->failed)
        lattice__trace_copy_live(&pass->trace, server->state);
    pass->inquiry.entry_count = pass->trace.entry_count;
    return lattice__inquiry_start(server, NULL, &pass->inquiry, error);
}

static void step(void *userdata)
{
    struct lattice__server *server = userdata;
    struct lattice__marking *marking = &server->marking;
    if (marking->is_busy || !server->is_leading)
        return;
    LIST_FOR_EACH (card, &server->state->records->cards, struct lattice__card, link) {
        if (!lattice__card_awaits_marks(card))
            continue;
        if (marking->card != card->number)
            marking->passes = 0;
        marking->card = card->number;
        marking->is_busy = true;
        lattice_error error;
        if (start_pass(server, card, &error) != LATTICE_OK)
            go_on(server, &error);
        return;
    }
    marking->due_ms = 0;
}

void lattice__marking_wake(struct lattice__server *server)
{
    server->marking.due_ms = lattice__monotonic_ms();
    lattice__timer_start(server->marking.timer, 0);
}

bool lattice__marking_is_imminent(const struct lattice__call *call)
{
    uint64_t due_ms = server_of(call)->marking.due_ms;
    return due_ms && lattice__monotonic_ms() < due_ms + IMMINENT_MS;
}

lattice_status lattice__marking_open(struct lattice__server *server, lattice_error *error)
{
    server->marking.timer = lattice__timer_new(&server->service.loop, step, server);
    return server->marking.timer ? LATTICE_OK : lattice__fail_nomem(error);
}

void lattice__marking_close(struct lattice__server *server)
{
    lattice__timer_free(MOVE(server->marking.timer));
}
