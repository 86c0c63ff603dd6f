#include "core/alert/job_mail.h"

#include "base/error.h"
#include "base/memory.h"
#include "core/alert/job_letter.h"

enum {
    MOST_FOLLOWED = 16384, /* So that they fit in a cursor, beside a full bag. */
    WHILE_RUNNING = LATTICE__MAIL_BEGIN | LATTICE__MAIL_TIME_LIMIT_50 |
                    LATTICE__MAIL_TIME_LIMIT_80 | LATTICE__MAIL_TIME_LIMIT_90,
    WHOLE_ARRAY = 0, /* In place of an attempt. */
    ATTEMPT_BITS = 16,
};

struct followed {
    struct lattice__list link;
    PB(MailedJob) is;
    uint64_t position; /* What comes before this in the ledger is told first. */
};

static uint64_t key_of(uint64_t id, uint32_t attempt)
{
    return id << ATTEMPT_BITS ^ attempt;
}

static struct followed *find(const struct lattice__job_mail *mail, uint64_t id, uint32_t attempt)
{
    return lattice__map_get(&mail->followed_by_key, key_of(id, attempt));
}

/* NULL if there is no room. */
static struct followed *follow(struct lattice__job_mail *mail, uint64_t id, uint32_t attempt)
{
    struct followed *followed = find(mail, id, attempt);
    if (followed)
        return followed;
    if (mail->followed_by_key.count >= MOST_FOLLOWED ||
        !lattice__map_reserve(&mail->followed_by_key, 1) ||
        !(followed = lattice__calloc(1, sizeof(*followed))))
        return NULL;
    followed->is = (PB(MailedJob))PB_INIT(MAILED_JOB);
    followed->is.id = id;
    followed->is.attempt = attempt;
    lattice__map_put(&mail->followed_by_key, key_of(id, attempt), followed);
    lattice__list_append(&mail->followed, &followed->link);
    return followed;
}

/* Accepts NULL. */
static void forget(struct lattice__job_mail *mail, struct followed *followed)
{
    if (!followed)
        return;
    lattice__map_remove(&mail->followed_by_key, key_of(followed->is.id, followed->is.attempt));
    lattice__list_remove(&followed->link);
    lattice_free(followed);
}

void lattice__job_mail_clear(struct lattice__job_mail *mail)
{
    LIST_FOR_EACH (followed, &mail->followed, struct followed, link)
        forget(mail, followed);
    lattice__map_clear(&mail->followed_by_key);
    lattice__postbag_clear(&mail->bag);
    mail->look_ms = 0;
}

static uint32_t wishes_of(const struct lattice__allocation *job)
{
    return lattice__mail_types_read(job->submission->spec->mail_type).set;
}

static bool is_summarized(const struct lattice__allocation *job)
{
    return job->array_id && !(wishes_of(job) & LATTICE__MAIL_ARRAY_TASKS);
}

/* What has been told of the job's attempt, or of its array if that has one mail for all. */
static PB(MailedJob) *account_of(struct lattice__job_mail *mail,
                                 const struct lattice__allocation *job)
{
    struct followed *followed = is_summarized(job) ? follow(mail, job->array_id, WHOLE_ARRAY)
                                : job->attempt     ? follow(mail, job->id, job->attempt)
                                                   : NULL;
    return followed ? &followed->is : NULL;
}

/* False if the job has not asked for it. */
static bool tell(struct lattice__job_mail *mail, const struct lattice__allocation *job,
                 PB(MailedJob) *account, enum lattice__mail_type type, uint64_t time_ms)
{
    if (!(wishes_of(job) & type) || account->told & type)
        return wishes_of(job) & type;
    account->told |= type;
    mail->bag.is_changed = true;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__job_event event = { type, job, is_summarized(job) ? account : NULL, time_ms };
    PB(Letter) letter = lattice__letter_of_job(&arena, mail->rules->cluster, &event);
    const PB(Submission) *submission = job->submission;
    const char *given = submission->spec->mail_user;
    if (arena.failed)
        mail->bag.dropped++;
    else
        lattice__postbag_address(&mail->bag, mail->rules, &letter,
                                 *given ? given : submission->owner->user, submission->owner->uid);
    return true;
}

void lattice__job_mail_follow(struct lattice__job_mail *mail, const struct lattice__allocation *job)
{
    if (!lattice__allocation_runs(job) || !(wishes_of(job) & WHILE_RUNNING))
        return;
    struct followed *followed = follow(mail, job->id, job->attempt);
    if (followed)
        followed->position = lattice_state_get_ledger_size(mail->state);
    mail->look_ms = 0;
}

/* Returns when to look again. Of the shares that have passed, only the largest is told. */
static uint64_t look_at(struct lattice__job_mail *mail, const struct lattice__allocation *job,
                        PB(MailedJob) *account, uint64_t time_ms)
{
    static const struct {
        enum lattice__mail_type type;
        uint64_t percent;
    } shares[] = { { LATTICE__MAIL_TIME_LIMIT_90, 90 },
                   { LATTICE__MAIL_TIME_LIMIT_80, 80 },
                   { LATTICE__MAIL_TIME_LIMIT_50, 50 } };
    tell(mail, job, account, LATTICE__MAIL_BEGIN, job->start_time_ms);
    uint64_t next_ms = UINT64_MAX;
    for (size_t i = 0; i < ARRAY_LENGTH(shares) && job->walltime_seconds; i++) {
        uint64_t due_ms = job->start_time_ms + job->walltime_seconds * 10 * shares[i].percent;
        if (time_ms < due_ms)
            next_ms = due_ms;
        else if (tell(mail, job, account, shares[i].type, time_ms))
            break;
    }
    return next_ms;
}

void lattice__job_mail_step(struct lattice__job_mail *mail, uint64_t position, uint64_t time_ms)
{
    if (time_ms < mail->look_ms)
        return;
    mail->look_ms = UINT64_MAX;
    LIST_FOR_EACH (followed, &mail->followed, struct followed, link) {
        const struct lattice__allocation *job =
            lattice__state_allocation(mail->state, followed->is.id);
        if (!job || !lattice__allocation_runs(job) || job->attempt != followed->is.attempt)
            continue;
        bool must_wait = position < followed->position || lattice__postbag_is_full(&mail->bag);
        PB(MailedJob) *account = must_wait ? NULL : account_of(mail, job);
        uint64_t next_ms = account ? look_at(mail, job, account, time_ms) : 0;
        mail->look_ms = LESSER(mail->look_ms, next_ms);
    }
}

static uint32_t ended_count(const PB(MailedJob) *array)
{
    return array->completed + array->failed + array->cancelled;
}

static void count_task(PB(MailedJob) *array, const struct lattice__allocation *task)
{
    uint32_t code = (uint32_t)GREATER(task->exit_code, 0);
    array->least_exit_code = ended_count(array) ? LESSER(array->least_exit_code, code) : code;
    array->most_exit_code = GREATER(array->most_exit_code, code);
    array->most_signal = GREATER(array->most_signal, task->signal);
    array->completed += task->state == PB_ENUM(ALLOCATION_STATE, COMPLETED);
    array->failed += task->state == PB_ENUM(ALLOCATION_STATE, FAILED);
    array->cancelled += task->state == PB_ENUM(ALLOCATION_STATE, CANCELLED);
    /* Only the entry of the first has the indices. */
    struct lattice__indices indices;
    if (task->id == task->array_id &&
        lattice__array_parse(task->submission->spec->task_group, LATTICE__LARGEST_ARRAY, &indices,
                             NULL) == LATTICE_OK) {
        array->tasks = indices.count;
        lattice_free(indices.items);
    }
}

static void tell_end(struct lattice__job_mail *mail, const struct lattice__allocation *job,
                     PB(MailedJob) *account, bool has_failed)
{
    if (!has_failed || !tell(mail, job, account, LATTICE__MAIL_FAIL, job->end_time_ms))
        tell(mail, job, account, LATTICE__MAIL_END, job->end_time_ms);
}

static void take_task(struct lattice__job_mail *mail, const struct lattice__allocation *task,
                      PB(MailedJob) *array)
{
    if (!lattice__allocation_has_ended(task)) {
        array->requeued = true;
        return;
    }
    count_task(array, task);
    if (ended_count(array) != array->tasks)
        return;
    if (array->requeued)
        tell(mail, task, array, LATTICE__MAIL_REQUEUE, task->end_time_ms);
    tell_end(mail, task, array, array->failed);
    forget(mail, find(mail, task->array_id, WHOLE_ARRAY));
}

void lattice__job_mail_take_record(struct lattice__job_mail *mail, const PB(LedgerRecord) *record)
{
    if (record->kind_case != PB_KIND(LEDGER_RECORD, ALLOCATION))
        return;
    struct lattice__allocation job = lattice__allocation_borrow(record->allocation);
    if (!wishes_of(&job))
        return;
    mail->bag.is_changed = true;
    PB(MailedJob) passing = PB_INIT(MAILED_JOB), *account = account_of(mail, &job);
    if (!account && is_summarized(&job)) {
        mail->bag.dropped++;
    } else {
        account = account ? account : &passing;
        if (job.attempt)
            tell(mail, &job, account, LATTICE__MAIL_BEGIN, job.start_time_ms);
        if (job.cause == PB_ENUM(CAUSE, DEPENDENCY_FAILED))
            tell(mail, &job, account, LATTICE__MAIL_INVALID_DEPEND, job.end_time_ms);
        if (job.cause == PB_ENUM(CAUSE, WALLTIME_EXCEEDED))
            tell(mail, &job, account, LATTICE__MAIL_TIME_LIMIT, job.end_time_ms);
        if (is_summarized(&job))
            take_task(mail, &job, account);
        else if (lattice__allocation_has_ended(&job))
            tell_end(mail, &job, account, job.state == PB_ENUM(ALLOCATION_STATE, FAILED));
        else
            tell(mail, &job, account, LATTICE__MAIL_REQUEUE, job.end_time_ms);
    }
    /* A requeued attempt is kept: if its job is cancelled, the ledger has it a second time. */
    if (job.attempt > 1)
        forget(mail, find(mail, job.id, job.attempt - 1));
    if (job.attempt && lattice__allocation_has_ended(&job))
        forget(mail, find(mail, job.id, job.attempt));
}

void lattice__job_mail_save(const struct lattice__job_mail *mail, struct lattice__buffer *bytes)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(StoredMail) stored = PB_INIT(STORED_MAIL);
    stored.version = LATTICE__ALERT_FORMAT_VERSION;
    stored.letters = lattice__arena_calloc(&arena, mail->bag.count, sizeof(void *));
    stored.jobs = lattice__arena_calloc(&arena, mail->followed_by_key.count, sizeof(void *));
    if ((bytes->failed |= arena.failed))
        return;
    LIST_FOR_EACH (letter, &mail->bag.letters, struct lattice__bagged_letter, link)
        stored.letters[stored.n_letters++] = letter->is;
    LIST_FOR_EACH (followed, &mail->followed, struct followed, link)
        stored.jobs[stored.n_jobs++] = &followed->is;
    lattice__message_pack(&stored, bytes);
}

static void take_as_told(struct lattice__job_mail *mail)
{
    const struct lattice__records *records = mail->state->records;
    LIST_FOR_EACH (job, &records->allocations, struct lattice__allocation, link) {
        PB(MailedJob) *account =
            lattice__is_live(job) && wishes_of(job) ? account_of(mail, job) : NULL;
        if (account && job->attempt)
            account->told = LATTICE__MAIL_BEGIN;
    }
    LIST_FOR_EACH (array, &records->arrays, struct lattice__array, link) {
        struct followed *followed = find(mail, array->id, WHOLE_ARRAY);
        if (!followed)
            continue;
        const uint32_t *fates = array->fates.of;
        followed->is.tasks = array->count;
        followed->is.completed = fates[LATTICE__COMPLETED];
        followed->is.failed = fates[LATTICE__FAILED];
        followed->is.cancelled = fates[LATTICE__CANCELLED] + fates[LATTICE__SKIPPED];
    }
}

static lattice_status unpack(struct lattice__job_mail *mail, ProtobufCBinaryData bytes,
                             lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(StoredMail) *stored;
    TRY(lattice__message_unpack(&arena, PB_TYPE(stored_mail), bytes.data, bytes.len, &stored,
                                error));
    TRY(lattice__alert_format_check(stored->version, error));
    for (size_t i = 0; i < stored->n_letters; i++) {
        if (!lattice__postbag_put(&mail->bag, stored->letters[i]))
            return lattice__fail_nomem(error);
    }
    for (size_t i = 0; i < stored->n_jobs; i++) {
        struct followed *followed = follow(mail, stored->jobs[i]->id, stored->jobs[i]->attempt);
        if (!followed)
            return lattice__fail_nomem(error);
        followed->is = *stored->jobs[i];
        followed->is.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(PB_TYPE(mailed_job));
    }
    return LATTICE_OK;
}

lattice_status lattice__job_mail_restore(struct lattice__job_mail *mail, ProtobufCBinaryData bytes,
                                         lattice_error *error)
{
    if (bytes.len)
        TRY(unpack(mail, bytes, error));
    else
        take_as_told(mail);
    LIST_FOR_EACH (job, &mail->state->records->allocations, struct lattice__allocation, link)
        lattice__job_mail_follow(mail, job);
    return LATTICE_OK;
}
