#include "system/probe/answers.h"

#include "base/error.h"
#include "core/probe/tally.h"
#include "system/probe/host.h"

enum {
    SPARE_ANSWERS = 8 /* For each probe. */
};

struct answer {
    struct lattice__launch launch;
    uint64_t value;
    uint64_t last_use; /* 0 if this is empty. */
    bool is_ready;
};

struct lattice__answers {
    uint32_t *memory;
    size_t count; /* For each probe. */
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct answer *list;
    uint64_t uses;
    bool is_started, is_ending;
};

struct lattice__answers *lattice__answers_open(struct lattice__arena *arena, size_t askers)
{
    size_t count = askers + SPARE_ANSWERS;
    size_t words = lattice__launch_plan(LATTICE_DEVICE_CUDA, LATTICE_PROBE_MEMORY, true, 0).words;
    struct lattice__answers *answers = lattice__arena_calloc(arena, 1, sizeof(*answers));
    struct answer *list = lattice__arena_calloc(arena, LATTICE_PROBE_COUNT * count, sizeof(*list));
    uint32_t *memory = lattice__arena_calloc(arena, words, sizeof(*memory));
    if (arena->failed)
        return NULL;
    *answers = (struct lattice__answers){ .memory = memory, .count = count, .list = list };
    pthread_mutex_init(&answers->lock, NULL);
    pthread_cond_init(&answers->changed, NULL);
    return answers;
}

void lattice__answers_close(struct lattice__answers *answers)
{
    pthread_mutex_lock(&answers->lock);
    answers->is_ending = true;
    pthread_cond_broadcast(&answers->changed);
    pthread_mutex_unlock(&answers->lock);
    if (answers->is_started)
        pthread_join(answers->thread, NULL);
    pthread_cond_destroy(&answers->changed);
    pthread_mutex_destroy(&answers->lock);
}

static bool is_for(const struct answer *answer, const struct lattice__launch *launch)
{
    return answer->launch.seed == launch->seed && answer->launch.steps == launch->steps;
}

/* Finds it, or puts it in place of the one that was used longest ago. */
static struct answer *use(struct lattice__answers *answers, const struct lattice__launch *launch)
{
    struct answer *first = &answers->list[(launch->kernel - 1) * answers->count], *chosen = first;
    for (struct answer *each = first; each < first + answers->count && !is_for(chosen, launch);
         each++) {
        if (is_for(each, launch) || each->last_use < chosen->last_use)
            chosen = each;
    }
    if (!is_for(chosen, launch)) {
        *chosen = (struct answer){ .launch = *launch };
        pthread_cond_broadcast(&answers->changed);
    }
    chosen->last_use = ++answers->uses;
    return chosen;
}

/* The latest that was asked for, since a run may be waiting for it. */
static struct answer *most_wanted(struct lattice__answers *answers)
{
    struct answer *chosen = NULL;
    for (size_t i = 0; i < LATTICE_PROBE_COUNT * answers->count; i++) {
        struct answer *each = &answers->list[i];
        if (!each->is_ready && each->last_use > (chosen ? chosen->last_use : 0))
            chosen = each;
    }
    return chosen;
}

static void *work_out(void *argument)
{
    struct lattice__answers *answers = argument;
    pthread_mutex_lock(&answers->lock);
    while (!answers->is_ending) {
        struct answer *answer = most_wanted(answers);
        if (!answer) {
            pthread_cond_wait(&answers->changed, &answers->lock);
            continue;
        }
        struct lattice__launch launch = answer->launch;
        struct lattice__record record;
        pthread_mutex_unlock(&answers->lock);
        lattice__block_run_whole(&launch, 0, answers->memory, lattice__host_vectors(), NULL,
                                 &record);
        pthread_mutex_lock(&answers->lock);
        if (is_for(answer, &launch)) {
            answer->value = lattice__record_exact(&launch, &record);
            answer->is_ready = true;
            pthread_cond_broadcast(&answers->changed);
        }
    }
    pthread_mutex_unlock(&answers->lock);
    return NULL;
}

lattice_status lattice__answers_want(struct lattice__answers *answers,
                                     const struct lattice__launch *launch, lattice_error *error)
{
    pthread_mutex_lock(&answers->lock);
    int result = answers->is_started
                     ? 0
                     : lattice__host_thread_start(&answers->thread, -1, work_out, answers);
    answers->is_started = result == 0;
    use(answers, launch);
    pthread_mutex_unlock(&answers->lock);
    return result ? lattice__fail_errno(error, result, "", "cannot start a thread for answers")
                  : LATTICE_OK;
}

uint64_t lattice__answers_get(struct lattice__answers *answers,
                              const struct lattice__launch *launch)
{
    const struct answer *answer;
    pthread_mutex_lock(&answers->lock);
    while (!(answer = use(answers, launch))->is_ready)
        pthread_cond_wait(&answers->changed, &answers->lock);
    uint64_t value = answer->value;
    pthread_mutex_unlock(&answers->lock);
    return value;
}
