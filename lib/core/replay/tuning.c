/* Searches the weights on the first jobs of a trace, and tries the best on the others. */
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "core/replay/report.h"

enum {
    FEWEST_JOBS = 10,
    MOST_TRIALS = 1000,
};

/* A smaller gain is noise, and a longer wait is starvation, whatever else is gained. */
#define LEAST_GAIN 0.01
#define MOST_WAIT_GROWTH 1.25

struct search {
    const lattice_trace *trace;
    lattice_replay_options given, options;
    lattice_tuning_options settings;
    lattice_measure measure;
    lattice_replay_weights *sets; /* Those that are in force, and first the one that is varied. */
    size_t set_count;
    lattice_replay *first, *best;
    lattice_cost_weights *tried;
    uint64_t trials, replays;
};

static void clear_search_at_exit(struct search *search)
{
    if (search->best != search->first)
        lattice_replay_free(search->best);
    lattice_replay_free(search->first);
    lattice_free(search->sets);
    lattice_free(search->tried);
}

static lattice_status find_measure(struct search *search, lattice_error *error)
{
    const char *name = search->settings.measure;
    struct lattice__spelling spelling = { .word = name };
    search->measure = LATTICE_MEASURE_SLOWDOWN;
    if (!name)
        return LATTICE_OK;
    for (search->measure = 0; (int)search->measure < MEASURE_COUNT; search->measure++) {
        const struct lattice__measure *measure = lattice__measure_get(search->measure);
        if (measure->sense == 0)
            continue;
        if (strcmp(measure->name, name) == 0)
            return LATTICE_OK;
        lattice__spelling_offer(&spelling, measure->name);
    }
    lattice__describe(error, LATTICE_ERR_INVALID, "", "\"%.80s\" is no measure to tune for", name);
    lattice__error_set_hint(error, spelling.nearest ? "Did you mean %s?" : "One is %s.",
                            spelling.nearest ? spelling.nearest : "p95_wait_seconds");
    return LATTICE_ERR_INVALID;
}

static bool pass_progress(double done, void *userdata)
{
    const struct search *search = userdata;
    double whole = ((double)search->replays + done) / (double)(search->settings.max_trials + 3);
    return !search->given.progress || search->given.progress(whole, search->given.userdata);
}

static uint64_t pass_clock(void *userdata)
{
    const struct search *search = userdata;
    return search->given.clock(search->given.userdata);
}

static lattice_status run(struct search *search, lattice_replay **out, lattice_error *error)
{
    TRY(lattice_replay_run(search->trace, &search->options, out, error));
    search->replays++;
    return LATTICE_OK;
}

/* Puts the weights of the vCluster that is to be tuned first. */
static lattice_status choose_vcluster(struct search *search, lattice_error *error)
{
    const lattice_replay *first = search->first;
    const char *name = search->settings.vcluster;
    size_t chosen = name ? first->weights_count : first->busiest_vcluster;
    for (size_t i = 0; name && i < first->weights_count; i++) {
        if (strcmp(first->weights[i].vcluster, name) == 0 ||
            (first->weights_count == 1 && !*first->weights->vcluster))
            chosen = i;
    }
    if (chosen == first->weights_count) {
        lattice__describe(error, LATTICE_ERR_INVALID, "", "no job is in vCluster \"%.80s\"", name);
        lattice__error_set_hint(error, "Most are in \"%s\".",
                                first->weights[first->busiest_vcluster].vcluster);
        return LATTICE_ERR_INVALID;
    }

    const lattice_replay_options *given = &search->given;
    search->sets = lattice__calloc(given->weights_count + 1, sizeof(*search->sets));
    search->tried = lattice__calloc(search->settings.max_trials + 1, sizeof(*search->tried));
    if (!search->sets || !search->tried)
        return lattice__fail_nomem(error);
    search->sets[search->set_count++] = first->weights[chosen];
    search->tried[0] = search->sets->weights;
    for (size_t i = 0; first->vcluster_count > 1 && i < given->weights_count; i++) {
        if (strncmp(given->weights[i].vcluster, search->sets->vcluster,
                    sizeof(search->sets->vcluster)) != 0)
            search->sets[search->set_count++] = given->weights[i];
    }
    return LATTICE_OK;
}

static bool starves(const lattice_replay *replay, const lattice_replay *untuned)
{
    return replay->job_count < untuned->job_count ||
           replay->measures[LATTICE_MEASURE_MAX_WAIT] >
               MOST_WAIT_GROWTH * untuned->measures[LATTICE_MEASURE_MAX_WAIT];
}

static bool gains(const struct search *search, const lattice_replay *replay,
                  const lattice_replay *other, double least)
{
    double value = replay->measures[search->measure], before = other->measures[search->measure];
    return (value - before) * lattice__measure_get(search->measure)->sense > least * before;
}

static bool was_tried(const struct search *search)
{
    for (uint64_t i = 0; i <= search->trials; i++) {
        size_t factor = 0;
        while (factor < WEIGHT_COUNT &&
               search->tried[i].of[factor] == search->sets->weights.of[factor])
            factor++;
        if (factor == WEIGHT_COUNT)
            return true;
    }
    return false;
}

/* Keeps the weight if it is the best so far. */
static lattice_status try_weight(struct search *search, lattice_factor factor, double weight,
                                 bool *is_kept, lattice_error *error)
{
    double *varied = &search->sets->weights.of[factor], before = *varied;
    *varied = fmin(round(weight * 1000) / 1000, 1000);
    *is_kept = false;
    if (search->trials < search->settings.max_trials && !was_tried(search)) {
        search->tried[++search->trials] = search->sets->weights;
        lattice_replay *replay;
        TRY(run(search, &replay, error));
        *is_kept =
            gains(search, replay, search->best, LEAST_GAIN / 10) && !starves(replay, search->first);
        lattice_replay *loser = *is_kept ? search->best : replay;
        search->best = *is_kept ? replay : search->best;
        if (loser != search->first)
            lattice_replay_free(loser);
    }
    if (!*is_kept)
        *varied = before;
    return LATTICE_OK;
}

/* The other factors are the same for all the jobs that wait at one time. */
static bool can_reorder(const lattice_trace *trace, lattice_factor factor)
{
    const struct lattice__machine *machine = &trace->inventory.machine;
    const lattice_trace_job *first = &trace->entries->job;
    for (size_t i = 0; factor == LATTICE_FACTOR_TOPOLOGY && i < machine->count; i++) {
        if (machine->nodes[i].topology_group != machine->nodes->topology_group)
            return true;
    }
    for (size_t i = 0; i < trace->count; i++) {
        const lattice_trace_job *job = &trace->entries[i].job;
        if ((factor == LATTICE_FACTOR_PRIORITY && job->priority_class != first->priority_class) ||
            (factor == LATTICE_FACTOR_CHECKPOINT && job->checkpoint_ms != first->checkpoint_ms) ||
            (factor == LATTICE_FACTOR_FAIR_SHARE &&
             (job->tenant != first->tenant || job->user != first->user)))
            return true;
    }
    return factor == LATTICE_FACTOR_WAIT;
}

/* Scales one weight at a time, for as long as that gains, and then again in finer steps. */
static lattice_status descend(struct search *search, lattice_error *error)
{
    static const double steps[] = { 4, 0.25, 0, 2, 0.5, 1.4, 0.7, 16, 0.0625, 1.15, 0.85 };
    search->options.weights = search->sets;
    search->options.weights_count = search->set_count;
    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++) {
        for (int factor = 0; factor < WEIGHT_COUNT; factor++) {
            /* With no weight on the wait, nothing would stop a job from waiting for ever. */
            bool is_kept = can_reorder(search->trace, factor) &&
                           (steps[i] > 0 || factor != LATTICE_FACTOR_WAIT);
            while (is_kept) {
                double weight = search->sets->weights.of[factor];
                weight = weight == 0 && steps[i] > 1 ? 0.05 : weight;
                TRY(try_weight(search, factor, weight * steps[i], &is_kept, error));
            }
        }
    }
    return LATTICE_OK;
}

static const char *write_command(lattice_replay *replay, const lattice_replay_weights *best,
                                 const char *name)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer out = { 0 };
    bool is_bare =
        !name[strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-")];
    lattice__buffer_format(&out, "lattice admin vcluster set-weights --name=%s",
                           is_bare ? "" : "'");
    for (const char *next = name; *next; next++)
        lattice__buffer_append(&out, *next == '\'' ? "'\\''" : next, *next == '\'' ? 4 : 1);
    lattice__buffer_append_text(&out, is_bare ? "" : "'");
    for (size_t factor = 0; factor < WEIGHT_COUNT; factor++) {
        lattice__buffer_append_text(&out, " --");
        for (const char *next = lattice__weight_key(factor); *next; next++)
            lattice__buffer_append(&out, *next == '_' ? "-" : next, 1);
        lattice__buffer_format(&out, "=%s", lattice__decimal(best->weights.of[factor], 6).text);
    }
    replay->arena.failed |= out.failed;
    return out.failed ? NULL : lattice__arena_strdup(&replay->arena, out.data);
}

static const char *write_verdict(const struct search *search, lattice_replay *tuned,
                                 const lattice_replay *untuned)
{
    const lattice_tuning *tuning = tuned->tuning;
    const struct lattice__measure *measure = lattice__measure_get(search->measure);
    if (search->best == search->first)
        return lattice__arena_format(
            &tuned->arena, "Keep your weights: none of the %s others that were tried did better.",
            lattice__figure((double)search->trials, UNIT_COUNT).text);
    const char *judgement =
        tuning->helps ? "The tuned weights help."
        : starves(tuned, untuned)
            ? "Keep your weights: the tuned ones make some jobs wait much longer."
            : "Keep your weights: the gain does not carry over.";
    return lattice__arena_format(&tuned->arena,
                                 "%s %s went from %s to %s on the %s jobs that were searched, and "
                                 "from %s to %s on the rest.",
                                 judgement, measure->label,
                                 lattice__figure(tuning->search_untuned, measure->unit).text,
                                 lattice__figure(tuning->search_tuned, measure->unit).text,
                                 lattice__figure((double)tuning->search_jobs, UNIT_COUNT).text,
                                 lattice__figure(tuning->rest_untuned, measure->unit).text,
                                 lattice__figure(tuning->rest_tuned, measure->unit).text);
}

static lattice_status record(const struct search *search, lattice_replay *tuned,
                             const lattice_replay *untuned, lattice_error *error)
{
    lattice_tuning tuning = {
        .best = *search->sets,
        .measure = search->measure,
        .trials = search->trials,
        .search_jobs = search->first->job_count,
        .search_untuned = search->first->measures[search->measure],
        .search_tuned = search->best->measures[search->measure],
        .rest_untuned = untuned->measures[search->measure],
        .rest_tuned = tuned->measures[search->measure],
        .helps = gains(search, tuned, untuned, LEAST_GAIN) && !starves(tuned, untuned),
    };
    if (search->settings.vcluster)
        lattice__text_format(tuning.best.vcluster, sizeof(tuning.best.vcluster), "%s",
                             search->settings.vcluster);
    tuning.command = write_command(tuned, &tuning.best,
                                   *tuning.best.vcluster ? tuning.best.vcluster : "default");
    tuned->tuning = lattice__arena_memdup(&tuned->arena, &tuning, sizeof(tuning));
    if (tuned->tuning)
        tuned->tuning->verdict = write_verdict(search, tuned, untuned);
    return tuned->arena.failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

/* Gives how many jobs are left for after the search. */
static lattice_status prepare(struct search *search, size_t *rest, lattice_error *error)
{
    lattice_tuning_options *settings = &search->settings;
    TRY(find_measure(search, error));
    settings->max_trials = settings->max_trials ? settings->max_trials : 24;
    double part = settings->search_part != 0 ? settings->search_part : 0.5;
    if (!(part > 0 && part < 1) || settings->max_trials > MOST_TRIALS)
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "a search takes a part between 0 and 1, and at most 1,000 trials");
    if (search->given.policy != LATTICE_POLICY_BACKFILL)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "only the lattice policy has weights");

    size_t count = search->trace->count - LESSER(search->given.first_job, search->trace->count);
    count = search->given.job_count ? LESSER(search->given.job_count, count) : count;
    search->options = search->given;
    search->options.job_count = (size_t)(part * (double)count);
    search->options.progress = pass_progress;
    search->options.clock = search->given.clock ? pass_clock : NULL;
    search->options.userdata = search;
    *rest = count - search->options.job_count;
    if (LESSER(search->options.job_count, *rest) < FEWEST_JOBS)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Each part needs 10 jobs, and is better with thousands.",
                             "%s has too few jobs to tune on", search->trace->name);
    return LATTICE_OK;
}

lattice_status lattice_replay_tune(const lattice_trace *trace,
                                   const lattice_replay_options *options,
                                   const lattice_tuning_options *tuning, lattice_replay **untuned,
                                   lattice_replay **tuned, lattice_error *error)
{
    OWNED(clear_search) struct search search = { .trace = trace };
    size_t rest;
    TRY(lattice__options_copy(&search.given, sizeof(search.given), options, error));
    TRY(lattice__options_copy(&search.settings, sizeof(search.settings), tuning, error));
    TRY(prepare(&search, &rest, error));
    TRY(run(&search, &search.first, error));
    search.best = search.first;
    if (isnan(search.first->measures[search.measure]))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Tune for another measure.",
                             "%s does not apply to %s", lattice_measure_name(search.measure),
                             trace->name);
    TRY(choose_vcluster(&search, error));
    TRY(descend(&search, error));

    OWNED(lattice_replay_free) lattice_replay *with = NULL;
    OWNED(lattice_replay_free) lattice_replay *without = NULL;
    search.replays = search.settings.max_trials + 1;
    search.options.first_job += search.options.job_count;
    search.options.job_count = rest;
    search.options.name = search.given.name ? search.given.name : "tuned";
    TRY(run(&search, &with, error));
    search.options.name = "untuned";
    search.options.weights = search.given.weights;
    search.options.weights_count = search.given.weights_count;
    TRY(run(&search, &without, error));
    TRY(record(&search, with, without, error));
    *untuned = MOVE(without);
    *tuned = MOVE(with);
    return LATTICE_OK;
}
