#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "core/state/apply.h"

enum {
    /* So that few submissions pay for moving the rest. */
    DROPPED_AT_ONCE = LATTICE__MOST_MARKS / 25
};

bool lattice__link_of(const PB(Submission) *submission, const PB(Dependency) *dependency,
                      struct lattice__link *link)
{
    bool corresponds =
        submission->spec->task_group && dependency->condition == PB_ENUM(CONDITION, CORRESPONDING);
    *link = (struct lattice__link){ dependency->id, !dependency->whole_array ? LATTICE__ON_JOB
                                                    : corresponds            ? LATTICE__ON_TASK
                                                                             : LATTICE__ON_ARRAY };
    return dependency->condition != PB_ENUM(CONDITION, MUTEX) &&
           !(submission->rerun_of && dependency->only_orders);
}

/* The path ends in JOB/checkpoint-ATTEMPT-TIME. */
bool lattice__link_of_resumption(const PB(AllocationSpec) *spec, struct lattice__link *link)
{
    static const char name[] = "/checkpoint-";
    const char *path = spec->checkpoint ? spec->checkpoint->resume_from : "";
    *link = (struct lattice__link){ .kind = LATTICE__FROM_CHECKPOINT };
    for (const char *at = path; (at = strchr(at, '/'));) {
        at++;
        if (!lattice__text_scan_number(&at, &link->source) || !lattice__text_starts_with(at, name))
            continue;
        at += strlen(name);
        if (lattice__text_scan_number(&at, &link->attempt) && *at == '-' &&
            (++at, lattice__text_scan_number(&at, &link->time_ms)) && !at[strspn(at, "/")])
            return true;
    }
    return false;
}

bool lattice__link_next(const PB(Submission) *submission, size_t *at, struct lattice__link *link)
{
    const PB(AllocationSpec) *spec = submission->spec;
    while (*at < spec->n_depends_on) {
        if (lattice__link_of(submission, spec->depends_on[(*at)++], link))
            return true;
    }
    *link = (struct lattice__link){ submission->parent, LATTICE__BY_PARENT };
    if (*at == spec->n_depends_on && (++*at, submission->parent))
        return true;
    return (*at)++ == spec->n_depends_on + 1 && lattice__link_of_resumption(spec, link);
}

/* The first of a job from `job` on that is no task of array `job` with an index below `index`. */
static struct lattice__mark *seek(const struct lattice__marks *marks, uint64_t job, uint32_t index)
{
    size_t low = 0, high = marks->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const struct lattice__mark *mark = &marks->items[middle];
        if (mark->job < job || (mark->array_id == job && mark->array_index < index))
            low = middle + 1;
        else
            high = middle;
    }
    return low < marks->count ? &marks->items[low] : NULL;
}

static struct lattice__mark *find(const struct lattice__marks *marks, uint64_t job)
{
    struct lattice__mark *mark = seek(marks, job, 0);
    return mark && mark->job == job ? mark : NULL;
}

const struct lattice__mark *lattice__state_mark(const lattice_state *state, uint64_t job)
{
    return find(&state->records->marks, job);
}

bool lattice__marks_reserve(struct lattice__marks *marks, size_t more)
{
    return !more || RESERVE(marks->items, marks->capacity, marks->count + more);
}

static struct lattice__mark mark_from(const PB(Mark) *given, const struct lattice__card *card)
{
    return (struct lattice__mark){ given->job, given->array_id,    given->via,  given->rerun_as,
                                   card,       given->array_index, given->touch };
}

void lattice__marks_add(struct lattice__marks *marks, const struct lattice__card *card,
                        const PB(Recall) *recall)
{
    size_t from = marks->count, to = from;
    for (size_t i = 0; i < recall->n_marks; i++) {
        struct lattice__mark *known = find(marks, recall->marks[i]->job);
        if (known && !known->rerun_as)
            known->rerun_as = recall->marks[i]->rerun_as;
        to += !known;
    }
    marks->count = to;
    for (size_t i = recall->n_marks; to > from;) {
        const PB(Mark) *next = recall->marks[--i];
        while (from && marks->items[from - 1].job > next->job)
            marks->items[--to] = marks->items[--from];
        if (!from || marks->items[from - 1].job != next->job)
            marks->items[--to] = mark_from(next, card);
    }
}

static bool may_be_exposed(const struct lattice__mark *mark, uint64_t sealed_ms)
{
    const struct lattice__card *card = mark->card;
    if (mark->touch != PB_ENUM(TOUCH, RAN) || !card->window)
        return true;
    return sealed_ms >= (card->earlier.count ? card->earlier.ends_ms[0] : card->window->since_ms);
}

static const struct lattice__mark *mark_behind(const struct lattice__marks *marks,
                                               struct lattice__link link, uint32_t index)
{
    if (link.kind == LATTICE__ON_JOB || link.kind == LATTICE__BY_PARENT)
        return find(marks, link.source);
    if (link.kind == LATTICE__FROM_CHECKPOINT) {
        const struct lattice__mark *maker = find(marks, link.source);
        return maker && may_be_exposed(maker, link.time_ms) ? maker : NULL;
    }
    bool is_any = link.kind == LATTICE__ON_ARRAY;
    const struct lattice__mark *mark = seek(marks, link.source, is_any ? 0 : index);
    return mark && mark->array_id == link.source && (is_any || mark->array_index == index) ? mark
                                                                                           : NULL;
}

void lattice__marks_pass_on(struct lattice__marks *marks, const struct lattice__allocation *job)
{
    struct lattice__link link;
    for (size_t at = 0; lattice__link_next(job->submission, &at, &link);) {
        const struct lattice__mark *source = mark_behind(marks, link, job->array_index);
        /* The checkpoint of a rerun was chosen for being unexposed. */
        if (!source || (link.kind == LATTICE__FROM_CHECKPOINT && job->submission->rerun_of))
            continue;
        marks->items[marks->count++] = (struct lattice__mark){ job->id,
                                                               job->array_id,
                                                               source->job,
                                                               0,
                                                               source->card,
                                                               job->array_index,
                                                               lattice__touch_by(link.kind) };
        return;
    }
}

void lattice__marks_trim(struct lattice__marks *marks)
{
    if (marks->count <= LATTICE__MOST_MARKS)
        return;
    size_t kept = LATTICE__MOST_MARKS - DROPPED_AT_ONCE;
    memmove(marks->items, marks->items + marks->count - kept, kept * sizeof(*marks->items));
    marks->count = kept;
}

PB(Mark) lattice__mark_store(const struct lattice__mark *mark)
{
    PB(Mark) stored = PB_INIT(MARK);
    stored.job = mark->job;
    stored.array_id = mark->array_id;
    stored.array_index = mark->array_index;
    stored.uuid = (char *)mark->card->uuid;
    stored.touch = mark->touch;
    stored.via = mark->via;
    stored.rerun_as = mark->rerun_as;
    return stored;
}

static bool can_follow(const lattice_state *state, uint64_t last_job, const PB(Mark) *mark)
{
    return mark->touch && mark->job > last_job && mark->job <= state->records->last_id;
}

lattice_status lattice__mark_restore(lattice_state *state, const PB(Mark) *stored,
                                     lattice_error *error)
{
    struct lattice__marks *marks = &state->records->marks;
    const struct lattice__card *card = lattice__state_card(state, stored->uuid);
    if (!card || !can_follow(state, marks->count ? marks->items[marks->count - 1].job : 0, stored))
        return LATTICE_ERR_CORRUPT;
    if (!lattice__marks_reserve(marks, 1))
        return lattice__fail_nomem(error);
    marks->items[marks->count++] = mark_from(stored, card);
    return LATTICE_OK;
}

lattice_status lattice__recall_check(const lattice_state *state, const PB(Recall) *recall,
                                     struct lattice__card **card, lattice_error *error)
{
    *card = recall ? lattice__state_card(state, recall->uuid) : NULL;
    if (!*card)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Name it by its UUID.",
                             "the recall is of no GPU that is known");
    for (size_t i = 0; i < recall->n_marks; i++) {
        if (!can_follow(state, i ? recall->marks[i - 1]->job : 0, recall->marks[i]))
            return lattice__fail(error, LATTICE_ERR_INVALID,
                                 "Give jobs that exist, by rising id, each with its touch.",
                                 "job %" PRIu64 " cannot be marked", recall->marks[i]->job);
    }
    return LATTICE_OK;
}

lattice_status lattice__apply_recall(lattice_state *state, const PB(Recall) *recall,
                                     uint64_t time_ms, lattice_error *error)
{
    struct lattice__marks *marks = &state->records->marks;
    struct lattice__card *card;
    TRY(lattice__recall_check(state, recall, &card, error));
    if (recall->n_marks) {
        struct lattice__leaf *leaf = lattice__marks_reserve(marks, recall->n_marks)
                                         ? lattice__leaf_of_recall(recall, time_ms)
                                         : NULL;
        if (!leaf)
            return lattice__fail_nomem(error);
        lattice__marks_add(marks, card, recall);
        lattice__marks_trim(marks);
        lattice__leaf_add(state, leaf);
    }
    if (card->window && recall->completes == card->window->revision)
        card->window->marked_revision = recall->completes;
    return LATTICE_OK;
}
