/* summary.json, written and read back. */
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "core/replay/reader.h"
#include "core/replay/report.h"

enum {
    SUMMARY_VERSION = 1
};

DEFINE_OWNED(json_t, json_decref)

/* These two take `value`, and leave a lack of memory in `out`. */
static json_t *put(struct lattice__buffer *out, json_t *object, const char *key, json_t *value)
{
    bool is_put = json_object_set_new(object, key, value) == 0;
    out->failed |= !is_put;
    return is_put ? value : NULL;
}

static json_t *append(struct lattice__buffer *out, json_t *array, json_t *value)
{
    bool is_put = json_array_append_new(array, value) == 0;
    out->failed |= !is_put;
    return is_put ? value : NULL;
}

static json_t *number(double value)
{
    if (!isfinite(value))
        return json_pack("n");
    if (value == floor(value) && fabs(value) < 1e15)
        return json_integer((json_int_t)value);
    return json_real(round(value * 1e6) / 1e6);
}

static void put_measures(struct lattice__buffer *out, json_t *object, const lattice_replay *replay)
{
    put(out, object, "name", json_string(replay->name));
    put(out, object, "policy", json_string(replay->policy));
    put(out, object, "trace", json_string(replay->trace_name));
    for (int which = 0; which < MEASURE_COUNT; which++)
        put(out, object, lattice_measure_name(which), number(replay->measures[which]));
}

static void put_groups(struct lattice__buffer *out, json_t *root, const lattice_replay *replay)
{
    json_t *classes = put(out, root, "classes", json_array());
    for (int each = 0; each <= HIGHEST_CLASS; each++) {
        const struct lattice__waits *waits = &replay->classes[each];
        if (waits->jobs == 0)
            continue;
        json_t *row = append(out, classes, json_pack("{si}", "class", each));
        put(out, row, "jobs", number((double)waits->jobs));
        put(out, row, "mean_bounded_slowdown", number(waits->slowdown));
        put(out, row, "mean_wait_seconds", number(waits->mean));
        put(out, row, "p50_wait_seconds", number(waits->p50));
        put(out, row, "p95_wait_seconds", number(waits->p95));
        put(out, row, "p99_wait_seconds", number(waits->p99));
        put(out, row, "max_wait_seconds", number(waits->most));
    }
    json_t *tenants = put(out, root, "tenants", json_array());
    for (size_t i = 0; i < replay->tenant_count; i++) {
        const lattice_replay_tenant *tenant = &replay->tenants[i];
        json_t *row = append(out, tenants, json_pack("{ss}", "name", tenant->name));
        put(out, row, "jobs", number((double)tenant->jobs));
        put(out, row, "node_hours", number(tenant->node_hours));
        put(out, row, "mean_wait_seconds", number(tenant->mean_wait_seconds));
        put(out, row, "target_share", number(tenant->target_share));
        put(out, row, "due_share", number(tenant->due_share));
        put(out, row, "used_share", number(tenant->used_share));
    }
}

static void put_inputs(struct lattice__buffer *out, json_t *root, const lattice_replay *replay)
{
    put(out, root, "trace_format", json_string(replay->trace_format));
    put(out, root, "target_wait_seconds", number((double)replay->target_wait_ms / 1000));
    double rows = 0;
    json_t *skipped = put(out, root, "skipped", json_object());
    for (size_t i = 0; i < replay->skip_count; i++) {
        put(out, skipped, replay->skips[i].cause, number((double)replay->skips[i].rows));
        rows += (double)replay->skips[i].rows;
    }
    put(out, root, "skipped_rows", number(rows));
    json_t *notes = put(out, root, "notes", json_array());
    for (size_t i = 0; i < replay->note_count; i++)
        append(out, notes, json_string(replay->notes[i]));
    json_t *vclusters = put(out, root, "weights", json_object());
    for (size_t i = 0; i < replay->weights_count; i++) {
        const lattice_replay_weights *used = &replay->weights[i];
        json_t *weights =
            put(out, vclusters, *used->vcluster ? used->vcluster : "default", json_object());
        for (size_t factor = 0; factor < WEIGHT_COUNT; factor++)
            put(out, weights, lattice__weight_key(factor), number(used->weights.of[factor]));
    }
}

static void put_tuning(struct lattice__buffer *out, json_t *object, const lattice_tuning *tuning)
{
    put(out, object, "measure", json_string(lattice_measure_name(tuning->measure)));
    put(out, object, "trials", number((double)tuning->trials));
    put(out, object, "search_jobs", number((double)tuning->search_jobs));
    put(out, object, "search_untuned", number(tuning->search_untuned));
    put(out, object, "search_tuned", number(tuning->search_tuned));
    put(out, object, "rest_untuned", number(tuning->rest_untuned));
    put(out, object, "rest_tuned", number(tuning->rest_tuned));
    put(out, object, "helps", json_pack("b", tuning->helps));
    put(out, object, "verdict", json_string(tuning->verdict));
    put(out, object, "command", json_string(tuning->command));
}

void lattice__write_summary(struct lattice__buffer *out, const struct lattice__runs *runs)
{
    const lattice_replay *replay = runs->subject;
    OWNED(json_decref) json_t *root = json_pack("{si}", "version", SUMMARY_VERSION);
    put_measures(out, root, replay);
    put_inputs(out, root, replay);
    put_groups(out, root, replay);
    if (replay->threshold)
        put(out, root, "threshold",
            json_pack("{sssosb}", "measure", lattice_measure_name(replay->threshold->measure),
                      "bound", number(replay->threshold->bound), "met", replay->threshold->is_met));
    if (replay->tuning)
        put_tuning(out, put(out, root, "tuning", json_object()), replay->tuning);
    json_t *baselines = runs->baseline ? put(out, root, "baselines", json_array()) : NULL;
    for (size_t i = 0; i + 1 < runs->count; i++)
        put_measures(out, append(out, baselines, json_object()), runs->all[i]);

    size_t flags = JSON_INDENT(2) | JSON_REAL_PRECISION(15);
    size_t size = out->failed ? 0 : json_dumpb(root, NULL, 0, flags);
    char *text = lattice__buffer_extend(out, size);
    out->failed |= !text || size == 0 || json_dumpb(root, text, size, flags) != size;
    lattice__buffer_append_text(out, "\n");
}

lattice_status lattice__summary_parse(const struct lattice__source *source, lattice_replay **out,
                                      lattice_error *error)
{
    OWNED(json_decref)
    json_t *root = json_loadb(source->text.data, source->text.size, JSON_DECODE_INT_AS_REAL, NULL);
    const char *name = json_string_value(json_object_get(root, "name"));
    if (!name || !json_is_real(json_object_get(root, "jobs")))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give the output of an earlier replay.",
                             "%s is not the summary of a replay", source->name);
    if (json_real_value(json_object_get(root, "version")) > SUMMARY_VERSION)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Upgrade liblattice.",
                             "%s is from a later release", source->name);

    OWNED(lattice_replay_free) lattice_replay *replay = lattice__replay_new();
    if (!replay)
        return lattice__fail_nomem(error);
    replay->name = lattice__replay_label(replay, name);
    replay->policy =
        lattice__replay_label(replay, json_string_value(json_object_get(root, "policy")));
    replay->trace_name =
        lattice__replay_label(replay, json_string_value(json_object_get(root, "trace")));
    replay->trace_format = "summary";
    for (int which = 0; which < MEASURE_COUNT; which++) {
        const json_t *value = json_object_get(root, lattice_measure_name(which));
        replay->measures[which] = json_is_real(value) ? json_real_value(value) : NAN;
    }
    if (replay->arena.failed)
        return lattice__fail_nomem(error);
    *out = MOVE(replay);
    return LATTICE_OK;
}
