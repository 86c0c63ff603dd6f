/* NVIDIA's GPUs: which there should be, and which of their symptoms are faults. */
#include <inttypes.h>
#include <poll.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "system/health/faults.h"
#include "system/health/span.h"
#include "system/health/symptoms.h"

#define BIT(number) (1U << (number))

enum {
    USUAL_PERIOD_MS = 15 * 1000,
    USUAL_QUIET_MS = 5 * 60 * 1000,
    USUAL_CORRECTED_PER_HOUR = 1000,
    HOUR_MS = 60 * 60 * 1000,
    SAMPLES = 3,
    SAMPLE_GAP_MS = 250,
};

/* A GPU that is watched, whether or not it is there. */
struct gpu {
    char uuid[96];
    uint32_t present, unknown;       /* Symptoms, in this poll. */
    uint64_t seen_ms[SYMPTOM_COUNT]; /* 0: never. */
    uint64_t hour_from_ms, corrected_before;
};

struct watch {
    struct lattice__faults faults;
    struct lattice__gpu_limits limits;
    uint64_t wanted_count, corrected_per_hour, quiet_ms;
    uint32_t fatal, ignored; /* Symptoms. */
    size_t count;
    uint64_t most_seen; /* How many there were when none was missing. */
    struct gpu gpus[LATTICE__MOST_GPUS];
    struct lattice__survey survey;
};

static lattice_status read_codes(const struct lattice__value *settings, const char *key,
                                 uint32_t *symptoms, lattice_error *error)
{
    const char *codes[SYMPTOM_COUNT + 1] = { NULL };
    const struct lattice__value *items = NULL;
    size_t count = 0, index = 0;
    for (size_t i = 0; i < SYMPTOM_COUNT; i++)
        codes[i] = lattice__symptoms[i].code;
    TRY(lattice__value_to_texts(lattice__value_get(settings, key), &items, &count, error));
    for (size_t i = 0; i < count; i++) {
        TRY(lattice__value_to_choice(&items[i], codes, &index, error));
        *symptoms |= BIT(index);
    }
    return LATTICE_OK;
}

static lattice_status read_settings(struct watch *watch, const struct lattice__value *settings,
                                    lattice_error *error)
{
    const struct {
        const char *key;
        uint64_t most, *place;
    } numbers[] = {
        { "count", LATTICE__MOST_GPUS, &watch->wanted_count },
        { "max_celsius", 150, &watch->limits.celsius },
        { "max_memory_celsius", 150, &watch->limits.memory_celsius },
        { "link_width", 32, &watch->limits.width },
        { "corrected_per_hour", UINT32_MAX, &watch->corrected_per_hour },
    };
    uint32_t mild = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
        TRY(lattice__value_to_number(lattice__value_get(settings, numbers[i].key), 1,
                                     numbers[i].most, numbers[i].place, error));
    for (size_t i = 0; i < SYMPTOM_COUNT; i++)
        watch->fatal |= lattice__symptoms[i].is_fatal ? BIT(i) : 0;
    watch->fatal |= watch->limits.width ? BIT(SYMPTOM_NARROW_LINK) : 0;
    TRY(read_codes(settings, "fatal", &watch->fatal, error));
    TRY(read_codes(settings, "warn", &mild, error));
    TRY(read_codes(settings, "ignore", &watch->ignored, error));
    watch->fatal &= ~mild;
    return lattice__span_read(settings, "quiet_time", &watch->quiet_ms, error);
}

static bool is_listed(const char *const *uuids, const char *uuid)
{
    while (*uuids && strcmp(*uuids, uuid) != 0)
        uuids++;
    return *uuids != NULL;
}

static void start_watching(struct watch *watch, const char *uuid)
{
    for (size_t i = 0; i < watch->count; i++) {
        if (strcmp(watch->gpus[i].uuid, uuid) == 0)
            return;
    }
    if (watch->count == LATTICE__MOST_GPUS)
        return;
    struct gpu *gpu = &watch->gpus[watch->count++];
    *gpu = (struct gpu){ 0 };
    lattice__text_format(gpu->uuid, sizeof(gpu->uuid), "%s", uuid);
}

static lattice_status open_watch(const struct lattice__source_context *context,
                                 const struct lattice__value *settings, void **state,
                                 uint64_t *period_ms, lattice_error *error)
{
    static const char *const keys[] = { "period",      "count",
                                        "max_celsius", "max_memory_celsius",
                                        "link_width",  "corrected_per_hour",
                                        "quiet_time",  "fatal",
                                        "warn",        "ignore",
                                        NULL };
    OWNED(lattice_free) struct watch *watch = lattice__calloc(1, sizeof(*watch));
    if (!watch)
        return lattice__fail_nomem(error);
    watch->faults.context = context;
    watch->corrected_per_hour = USUAL_CORRECTED_PER_HOUR;
    watch->quiet_ms = USUAL_QUIET_MS;
    *period_ms = USUAL_PERIOD_MS;
    TRY(lattice__value_check_keys(settings, keys, error));
    TRY(lattice__span_read(settings, "period", period_ms, error));
    TRY(read_settings(watch, settings, error));
    for (const char *const *uuid = context->gpu_uuids; *uuid; uuid++)
        start_watching(watch, *uuid);
    *state = MOVE(watch);
    return LATTICE_OK;
}

static const struct lattice__vitals *vitals_of(const struct watch *watch, const struct gpu *gpu)
{
    for (size_t i = 0; i < watch->survey.count; i++) {
        if (strcmp(watch->survey.gpus[i].uuid, gpu->uuid) == 0)
            return &watch->survey.gpus[i];
    }
    return NULL;
}

/* The driver counts a lost GPU, but no longer says which it is. */
struct census {
    size_t named, denied, lost, broken;
    const char *problem;
};

static struct census take_census(const struct lattice__survey *survey)
{
    struct census census = { 0 };
    for (const struct lattice__vitals *each = survey->gpus; each < survey->gpus + survey->count;
         each++) {
        ++*(*each->uuid       ? &census.named
            : each->is_denied ? &census.denied
            : each->is_lost   ? &census.lost
                              : &census.broken);
        census.problem = !*each->uuid && *each->problem ? each->problem : census.problem;
    }
    return census;
}

/* One that is only remembered is missed until as many GPUs are there again: it was replaced. */
static void update_roll(struct watch *watch, const struct census *census)
{
    const struct lattice__source_context *context = watch->faults.context;
    size_t there = census->named + census->denied;
    bool is_whole = there >= (watch->wanted_count ? watch->wanted_count : watch->most_seen);
    watch->most_seen = is_whole ? there : watch->most_seen;
    for (size_t i = 0; context->finds_gpus && i < watch->survey.count; i++) {
        if (*watch->survey.gpus[i].uuid)
            start_watching(watch, watch->survey.gpus[i].uuid);
    }
    size_t kept = 0;
    for (const struct gpu *gpu = watch->gpus; gpu < watch->gpus + watch->count; gpu++) {
        if (is_listed(context->gpu_uuids, gpu->uuid) ||
            (vitals_of(watch, gpu) ? context->finds_gpus : !is_whole))
            watch->gpus[kept++] = *gpu;
    }
    watch->count = kept;
}

static bool has_many_corrected(const struct watch *watch, struct gpu *gpu,
                               const struct lattice__vitals *vitals, uint64_t now_ms)
{
    uint64_t corrected = vitals->values[VITAL_ECC_CORRECTED], *seen_ms = gpu->seen_ms;
    if (vitals->known & BIT(VITAL_ECC_CORRECTED)) {
        if (!gpu->hour_from_ms || corrected < gpu->corrected_before ||
            now_ms - gpu->hour_from_ms > HOUR_MS) {
            gpu->hour_from_ms = now_ms;
            gpu->corrected_before = corrected;
        }
        if (corrected - gpu->corrected_before > watch->corrected_per_hour)
            seen_ms[SYMPTOM_MANY_CORRECTED] = now_ms;
    }
    return seen_ms[SYMPTOM_MANY_CORRECTED] && now_ms - seen_ms[SYMPTOM_MANY_CORRECTED] <= HOUR_MS &&
           (corrected || !(vitals->known & BIT(VITAL_ECC_CORRECTED)));
}

static struct lattice__diagnosis diagnose(const struct watch *watch, struct gpu *gpu,
                                          const struct census *census, uint64_t now_ms)
{
    const struct lattice__vitals *vitals = vitals_of(watch, gpu);
    uint32_t absence = BIT(SYMPTOM_LOST) | BIT(SYMPTOM_MISSING);
    if (!vitals && census->denied && !census->lost)
        return (struct lattice__diagnosis){ 0, ~0U };
    if (!vitals)
        return (struct lattice__diagnosis){ BIT(census->lost ? SYMPTOM_LOST : SYMPTOM_MISSING),
                                            ~absence };
    struct lattice__diagnosis diagnosis = lattice__diagnose(vitals, &watch->limits);
    if (has_many_corrected(watch, gpu, vitals, now_ms))
        diagnosis.present |= BIT(SYMPTOM_MANY_CORRECTED);
    return diagnosis;
}

static bool is_open(const struct watch *watch, const struct gpu *gpu, size_t symptom)
{
    return lattice__faults_find(&watch->faults, gpu->uuid, lattice__symptoms[symptom].code);
}

/* Whether a symptom is new that may be a flicker, and so needs another sample. */
static bool take_sample(struct watch *watch, bool is_first, uint64_t now_ms)
{
    struct census census = take_census(&watch->survey);
    bool is_unsure = false;
    if (is_first)
        update_roll(watch, &census);
    for (struct gpu *gpu = watch->gpus; gpu < watch->gpus + watch->count; gpu++) {
        struct lattice__diagnosis diagnosis = diagnose(watch, gpu, &census, now_ms);
        diagnosis.present &= ~watch->ignored;
        for (size_t i = 0; i < SYMPTOM_COUNT; i++) {
            if (!(diagnosis.present & BIT(i)) || is_open(watch, gpu, i) ||
                !(lattice__symptoms[i].flickers || i == SYMPTOM_MISSING))
                continue;
            if (is_first || gpu->present & BIT(i))
                is_unsure = true;
            else
                diagnosis.present &= ~BIT(i);
        }
        gpu->present = diagnosis.present;
        gpu->unknown = diagnosis.unknown & ~watch->ignored;
    }
    return is_unsure;
}

static uint32_t lasting_symptoms(const struct watch *watch, struct gpu *gpu, uint64_t quiet_ms,
                                 uint64_t now_ms)
{
    uint32_t lasting = gpu->present;
    for (size_t i = 0; i < SYMPTOM_COUNT; i++) {
        bool flickers = lattice__symptoms[i].flickers;
        if (gpu->present & BIT(i) && flickers)
            gpu->seen_ms[i] = now_ms;
        bool lingers = flickers && gpu->seen_ms[i] && now_ms - gpu->seen_ms[i] < quiet_ms;
        if ((lingers || gpu->unknown & BIT(i)) && is_open(watch, gpu, i))
            lasting |= BIT(i);
    }
    return lasting;
}

static lattice_health_event event_of(const char *check, const char *message,
                                     const char *const *codes, const lattice_health_pair *entity)
{
    return (lattice_health_event){ .agent = "gpu-health-monitor",
                                   .component = "GPU",
                                   .check = check,
                                   .message = message,
                                   .codes = codes,
                                   .entities = entity,
                                   .entity_count = 1 };
}

/* One event for all of a check's symptoms, since a healthy event ends them together. */
static lattice_status raise_check(struct watch *watch, const struct gpu *gpu, uint32_t symptoms,
                                  lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer message = { 0 };
    const struct lattice__vitals *vitals = vitals_of(watch, gpu);
    const char *codes[SYMPTOM_COUNT];
    char index[24], pci[sizeof(vitals->pci_address)] = "";
    const lattice_health_pair entities[] = { { "GPU_UUID", gpu->uuid },
                                             { "GPU", index },
                                             { "PCI", pci } };
    lattice_health_event event = event_of(NULL, NULL, codes, entities);
    /* Without the function, as an Xid has it, so that the analyzer sees one GPU in both. */
    if (vitals)
        memcpy(pci, vitals->pci_address, strcspn(vitals->pci_address, "."));
    event.entity_count = *pci ? 3 : vitals ? 2 : 1;
    lattice__text_format(index, sizeof(index), "%td", vitals ? vitals - watch->survey.gpus : 0);
    lattice__buffer_format(&message, "%s%s", vitals ? "GPU " : "", vitals ? index : gpu->uuid);
    for (size_t i = 0; i < SYMPTOM_COUNT; i++) {
        const struct lattice__symptom *symptom = &lattice__symptoms[i];
        if (!(symptoms & BIT(i)))
            continue;
        lattice__buffer_format(&message, "%s %s", event.code_count ? ";" : ":", symptom->text);
        if (vitals && vitals->known & BIT(symptom->shown))
            lattice__buffer_format(&message, " (%s %" PRIu64 ")",
                                   lattice__vital_names[symptom->shown],
                                   vitals->values[symptom->shown]);
        event.check = symptom->check;
        codes[event.code_count++] = symptom->code;
        if (watch->fatal & BIT(i) && !event.flags) {
            event.flags = LATTICE_HEALTH_FATAL;
            event.action = symptom->action;
        }
    }
    event.message = message.data;
    return message.failed ? lattice__fail_nomem(error)
                          : lattice__faults_raise(&watch->faults, &event, error);
}

static lattice_status raise_symptoms(struct watch *watch, const struct gpu *gpu, uint32_t symptoms,
                                     lattice_error *error)
{
    uint32_t of_check = 0;
    for (size_t i = 0; i < SYMPTOM_COUNT; i++) {
        of_check |= symptoms & BIT(i);
        if (i + 1 < SYMPTOM_COUNT &&
            strcmp(lattice__symptoms[i].check, lattice__symptoms[i + 1].check) == 0)
            continue;
        if (of_check)
            TRY(raise_check(watch, gpu, of_check, error));
        of_check = 0;
    }
    return LATTICE_OK;
}

/* For what cannot be laid at one GPU's door. */
static lattice_status raise_on_driver(struct watch *watch, const char *code,
                                      lattice_health_action action, const char *message,
                                      lattice_error *error)
{
    const lattice_health_pair entity = { "DRIVER", "nvidia" };
    lattice_health_event event = event_of("GpuDriverWatch", message, &code, &entity);
    event.code_count = 1;
    event.action = action;
    event.flags = LATTICE_HEALTH_FATAL;
    return lattice__faults_raise(&watch->faults, &event, error);
}

static lattice_status raise_shortage(struct watch *watch, lattice_error *error)
{
    struct census census = take_census(&watch->survey);
    size_t absent = 0, there = census.named + census.denied;
    char message[256];
    for (size_t i = 0; i < watch->count; i++)
        absent += !vitals_of(watch, &watch->gpus[i]);
    size_t wanted = watch->wanted_count                 ? watch->wanted_count
                    : watch->faults.context->finds_gpus ? watch->survey.count
                                                        : 0;
    size_t id = census.lost ? SYMPTOM_LOST : SYMPTOM_MISSING;
    if (there + absent >= wanted || watch->ignored & BIT(id))
        return LATTICE_OK;
    lattice__text_format(message, sizeof(message), "only %zu of %zu GPUs answer%s%s", there, wanted,
                         census.problem ? ": " : "", census.problem ? census.problem : "");
    return raise_on_driver(watch, lattice__symptoms[id].code, lattice__symptoms[id].action, message,
                           error);
}

/* A machine that should have GPUs and has no working driver is faulty. Any other is not checked. */
static lattice_status take_driver_failure(struct watch *watch, const lattice_error *cause,
                                          lattice_error *error)
{
    if (!watch->count && !watch->wanted_count)
        return lattice__error_copy(error, cause);
    for (size_t i = 0; i < watch->count; i++)
        lattice__faults_keep(&watch->faults, watch->gpus[i].uuid);
    TRY(raise_on_driver(watch, "DCGM_FR_NVML_API", LATTICE_ACTION_CONTACT_SUPPORT, cause->message,
                        error));
    lattice__faults_sweep(&watch->faults);
    return LATTICE_OK;
}

static lattice_status tell_what_was_unread(const struct watch *watch, lattice_error *error)
{
    struct census census = take_census(&watch->survey);
    for (size_t i = 0; i < watch->count; i++) {
        const struct lattice__vitals *vitals = vitals_of(watch, &watch->gpus[i]);
        if (vitals && vitals->unreadable && !vitals->is_lost && !vitals->needs_reset)
            return lattice__fail(error, LATTICE_ERR_SYSTEM, "See what `nvidia-smi -q` says of it.",
                                 "cannot read the %s of GPU %td: %s",
                                 lattice__vital_names[__builtin_ctz(vitals->unreadable)],
                                 vitals - watch->survey.gpus, vitals->problem);
    }
    if (census.denied && !census.named)
        return lattice__fail(error, LATTICE_ERR_DENIED, "Run it as root, outside a job.",
                             "this user may open no GPU");
    if (!watch->count && lattice__list_is_empty(&watch->faults.open))
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "the driver finds no GPU");
    return LATTICE_OK;
}

static lattice_status look(struct watch *watch, uint64_t quiet_ms, uint64_t now_ms,
                           lattice_error *error)
{
    const struct lattice__source_context *context = watch->faults.context;
    if (!context->finds_gpus && !watch->count && !watch->wanted_count)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "the node has no GPUs");
    for (int sample = 1, taken = 0;; sample++) {
        lattice_error cause;
        bool works = lattice__vitals_survey(&watch->survey, &cause) == LATTICE_OK;
        if (!works && (sample == SAMPLES || (!watch->count && !watch->wanted_count)))
            return take_driver_failure(watch, &cause, error);
        if (works && (!take_sample(watch, taken++ == 0, now_ms) || sample == SAMPLES))
            break;
        if (poll(&(struct pollfd){ context->cancel_fd, POLLIN }, 1, SAMPLE_GAP_MS) > 0)
            return lattice__fail(error, LATTICE_ERR_CANCELLED, "", "the monitor is closing");
    }
    for (struct gpu *gpu = watch->gpus; gpu < watch->gpus + watch->count; gpu++)
        TRY(raise_symptoms(watch, gpu, lasting_symptoms(watch, gpu, quiet_ms, now_ms), error));
    TRY(raise_shortage(watch, error));
    lattice__faults_sweep(&watch->faults);
    return tell_what_was_unread(watch, error);
}

static lattice_status poll_watch(void *state, uint64_t monotonic_ms, lattice_error *error)
{
    struct watch *watch = state;
    return look(watch, watch->quiet_ms, monotonic_ms, error);
}

/* After a repair, only the present counts. */
static lattice_status check(void *state, const lattice_health_check_request *request,
                            lattice_error *error)
{
    struct watch *watch = state;
    return look(watch, request->occasion == LATTICE_OCCASION_VERIFY ? 0 : watch->quiet_ms,
                lattice__monotonic_ms(), error);
}

static void note_vitals(const struct lattice__source_context *context, ptrdiff_t index,
                        const struct lattice__vitals *vitals)
{
    const char *const texts[][2] = { { "uuid", vitals->uuid },
                                     { "model", vitals->model },
                                     { "pci", vitals->pci_address } };
    char key[64];
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
        lattice__text_format(key, sizeof(key), "gpu%td.%s", index, texts[i][0]);
        lattice__source_note(context, key, "%s", texts[i][1]);
    }
    for (size_t i = 0; i < VITAL_COUNT; i++) {
        lattice__text_format(key, sizeof(key), "gpu%td.%s", index, lattice__vital_names[i]);
        if (vitals->known & BIT(i))
            lattice__source_note(context, key, i == VITAL_SLOWDOWNS ? "0x%" PRIx64 : "%" PRIu64,
                                 vitals->values[i]);
        else
            lattice__source_note(context, key,
                                 vitals->unreadable & BIT(i) ? "unreadable" : "not supported");
    }
}

static void restate(void *state)
{
    const struct watch *watch = state;
    lattice__faults_restate(&watch->faults);
    if (watch->survey.count && *watch->survey.driver)
        lattice__source_note(watch->faults.context, "driver", "%s", watch->survey.driver);
    for (size_t i = 0; i < watch->count; i++) {
        const struct lattice__vitals *vitals = vitals_of(watch, &watch->gpus[i]);
        if (vitals)
            note_vitals(watch->faults.context, vitals - watch->survey.gpus, vitals);
    }
}

static lattice_status restore(void *state, const char *bytes, size_t size, lattice_error *error)
{
    struct watch *watch = state;
    json_t *more;
    TRY(lattice__faults_restore(&watch->faults, bytes, size, &more, error));
    const json_t *uuids = json_object_get(more, "uuids");
    for (size_t i = 0; i < json_array_size(uuids); i++) {
        if (json_is_string(json_array_get(uuids, i)))
            start_watching(watch, json_string_value(json_array_get(uuids, i)));
    }
    watch->most_seen = (uint64_t)json_integer_value(json_object_get(more, "count"));
    json_decref(more);
    return LATTICE_OK;
}

static void save(const void *state, struct lattice__buffer *bytes)
{
    const struct watch *watch = state;
    json_t *uuids = json_array();
    for (size_t i = 0; i < watch->count; i++)
        bytes->failed |= json_array_append_new(uuids, json_string(watch->gpus[i].uuid)) != 0;
    json_t *more = json_pack("{s:o s:I}", "uuids", uuids, "count", (json_int_t)watch->most_seen);
    bytes->failed |= !more;
    lattice__faults_save(&watch->faults, more, bytes);
}

static void close_watch(void *state)
{
    lattice__faults_forget(&((struct watch *)state)->faults);
    lattice_free(state);
}

const struct lattice__source lattice__gpu_source = {
    .name = "gpu",
    .open = open_watch,
    .restore = restore,
    .poll = poll_watch,
    .check = check,
    .save = save,
    .restate = restate,
    .close = close_watch,
    .hang_is_fatal = true,
};
