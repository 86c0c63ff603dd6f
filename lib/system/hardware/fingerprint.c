#include "system/hardware/fingerprint.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "system/hardware/attribute.h"
#include "system/hardware/boot_parameters.h"
#include "system/os/command.h"
#include "system/os/file.h"

enum {
    TEXT_BYTES = LATTICE__LONGEST_COMPONENT + 1,
    LARGEST_INPUT_BYTES = 16 << 20,
    MOST_ARGUMENTS = 64,
    DEFAULT_TIMEOUT_MS = 30000,
};

struct texts {
    const struct lattice__value *items;
    size_t count;
};

/* One of a site's own components. */
struct extra {
    const char *file;
    const char *argv[MOST_ARGUMENTS + 1];
    uint64_t timeout_ms;
    bool hashed;
};

/* A name may be found several times: once for each device, or in a repeated boot parameter. */
struct finding {
    const char *name, *value;
    size_t rank; /* Orders the values of one name. Those of equal rank are sorted. */
};

struct survey {
    const struct lattice__fingerprint_request *request;
    int root;
    struct texts ignored, boot_parameters;
    struct lattice__arena *arena;
    struct finding *findings;
    size_t count, capacity;
};

static void survey_at_exit(struct survey *survey)
{
    lattice__close_at_exit(&survey->root);
    lattice_free(survey->findings);
}

static lattice_status read_texts(const struct lattice__value *map, const char *key,
                                 struct texts *texts, lattice_error *error)
{
    return lattice__value_to_texts(lattice__value_get(map, key), &texts->items, &texts->count,
                                   error);
}

static bool fits_a_name(char letter)
{
    return isalnum((unsigned char)letter) || strchr("._-", letter);
}

static lattice_status read_extra(const struct lattice__value *value, struct extra *extra,
                                 lattice_error *error)
{
    static const char *const keys[] = { "file", "command", "timeout", "hash", NULL };
    *extra = (struct extra){ .timeout_ms = DEFAULT_TIMEOUT_MS };
    size_t length = 0;
    while (value->key[length] && fits_a_name(value->key[length]))
        length++;
    if (length == 0 || length > 64 || value->key[length])
        return lattice__value_fail(value, error, "Use up to 64 letters, digits, '.', '_' and '-'.",
                                   "this cannot name a component");

    struct texts command = { 0 };
    TRY(lattice__value_check_keys(value, keys, error));
    TRY(lattice__value_to_text(lattice__value_get(value, "file"), &extra->file, error));
    TRY(read_texts(value, "command", &command, error));
    TRY(lattice__value_to_duration(lattice__value_get(value, "timeout"), &extra->timeout_ms,
                                   error));
    TRY(lattice__value_to_flag(lattice__value_get(value, "hash"), &extra->hashed, error));
    if (!extra->file == !command.count)
        return lattice__value_fail(value, error, "Write {file: PATH} or {command: [PROGRAM, ARG]}.",
                                   "a component needs either a file or a command");
    if (extra->file && extra->file[0] != '/')
        return lattice__value_fail(value, error, "Start it with '/'.", "%s is not a full path",
                                   extra->file);
    if (command.count > MOST_ARGUMENTS || extra->timeout_ms == 0)
        return lattice__value_fail(value, error, "",
                                   "a command takes at most %d words, and a timeout above 0",
                                   MOST_ARGUMENTS);
    if (command.count == 1 && strchr(command.items[0].text, ' ') &&
        lattice__value_get(value, "command")->kind == LATTICE__VALUE_TEXT)
        return lattice__value_fail(value, error, "Write a list: [PROGRAM, ARG].",
                                   "no shell reads the command, so it is not split at blanks");
    for (size_t i = 0; i < command.count; i++)
        extra->argv[i] = command.items[i].text;
    return LATTICE_OK;
}

static lattice_status read_settings(const struct lattice__value *settings, struct survey *survey,
                                    lattice_error *error)
{
    static const char *const keys[] = { "ignore", "extra", "boot_parameters", NULL };
    TRY(lattice__value_check_keys(settings, keys, error));
    TRY(read_texts(settings, "ignore", &survey->ignored, error));
    TRY(read_texts(settings, "boot_parameters", &survey->boot_parameters, error));
    const struct lattice__value *extras = lattice__value_get(settings, "extra");
    TRY(lattice__value_expect(extras, LATTICE__VALUE_MAP, error));
    for (size_t i = 0; extras && i < extras->count; i++) {
        struct extra extra;
        TRY(read_extra(&extras->items[i], &extra, error));
    }
    return LATTICE_OK;
}

lattice_status lattice__fingerprint_check_settings(const struct lattice__value *settings,
                                                   lattice_error *error)
{
    struct survey survey = { 0 };
    return read_settings(settings, &survey, error);
}

/* '-' and '_' are alike, as they are in a boot parameter's name. */
static bool is_listed(const struct texts *patterns, const char *name)
{
    for (size_t i = 0; i < patterns->count; i++) {
        char pattern[TEXT_BYTES];
        lattice__text_format(pattern, sizeof(pattern), "%s", patterns->items[i].text);
        if (fnmatch(pattern, name, 0) == 0)
            return true;
        for (char *dash = pattern; (dash = strchr(dash, '-'));)
            *dash = '_';
        if (fnmatch(pattern, name, 0) == 0)
            return true;
    }
    return false;
}

/* Memory that runs out marks the arena, which is checked once. */
static void add(struct survey *survey, const char *prefix, const char *suffix, const char *value,
                size_t rank)
{
    char name[TEXT_BYTES];
    snprintf(name, sizeof(name), "%s%s", prefix, suffix);
    for (char *letter = name; *letter; letter++) {
        if (!fits_a_name(*letter))
            *letter = '_';
    }
    if (is_listed(&survey->ignored, name))
        return;
    if (!RESERVE(survey->findings, survey->capacity, survey->count + 1)) {
        survey->arena->failed = true;
        return;
    }
    survey->findings[survey->count++] = (struct finding){
        .name = lattice__arena_strdup(survey->arena, name),
        .value = lattice__arena_strdup(survey->arena, value),
        .rank = rank,
    };
}

static void add_attribute(struct survey *survey, const char *name, int at, const char *path)
{
    char value[TEXT_BYTES];
    if (lattice__attribute_read(at, path, value, sizeof(value)))
        add(survey, name, "", value, 0);
}

/* NULL if it cannot be read. */
static char *read_file(struct survey *survey, int at, const char *path)
{
    OWNED(close) int fd = openat(at, path, O_RDONLY | O_CLOEXEC);
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    if (fd >= 0 && lattice__read_all(fd, path, LARGEST_INPUT_BYTES, &text, NULL) == LATTICE_OK)
        return lattice__arena_memdup(survey->arena, text.data ? text.data : "", text.size);
    survey->arena->failed |= text.failed;
    return NULL;
}

/* The rest of the line that starts with `label`, without blanks or quotes around it. */
static bool find_field(const char *text, const char *label, char value[TEXT_BYTES])
{
    static const char padding[] = " \t\r\"'";
    while (text && !lattice__text_starts_with(text, label)) {
        text = strchr(text, '\n');
        text = text ? text + 1 : NULL;
    }
    if (!text)
        return false;
    text += strlen(label);
    text += strspn(text, padding);
    size_t size = strcspn(text, "\n");
    while (size > 0 && strchr(padding, text[size - 1]))
        size--;
    lattice__text_format(value, TEXT_BYTES, "%.*s", (int)size, text);
    return size > 0;
}

/* Writes NODE for the node's own name, short or full. A name without both a letter and a digit is
 * too likely to be some other word or number. */
static void append_anonymously(struct lattice__buffer *out, const char *text, size_t size,
                               const char *node)
{
    size_t length = node ? strcspn(node, ".") : 0;
    if (length == 0 || strcspn(node, "0123456789") >= length || !isalpha((unsigned char)node[0]))
        length = 0;
    for (size_t i = 0; i < size;) {
        bool found = length && size - i >= length && memcmp(text + i, node, length) == 0 &&
                     (i == 0 || !isalnum((unsigned char)text[i - 1])) &&
                     (i + length == size || !isalnum((unsigned char)text[i + length]));
        lattice__buffer_append(out, found ? "NODE" : text + i, found ? strlen("NODE") : 1);
        i += found ? length : 1;
    }
    lattice__buffer_append(out, "", 0);
}

static void survey_system(struct survey *survey)
{
    static const struct {
        const char *name, *source;
    } attributes[] = {
        { "kernel.release", "proc/sys/kernel/osrelease" },
        { "bios.vendor", "sys/class/dmi/id/bios_vendor" },
        { "bios.version", "sys/class/dmi/id/bios_version" },
        { "gpu.driver", "sys/module/nvidia/version" },
        { "gpu.driver", "sys/module/amdgpu/version" },
        { "nic.driver", "sys/module/mlx5_core/version" },
    }, fields[] = {
        { "os.name", "ID=" },
        { "os.version", "VERSION_ID=" },
        { "os.build", "BUILD_ID=" },
        { "os.image", "IMAGE_ID=" },
        { "os.image_version", "IMAGE_VERSION=" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(attributes); i++)
        add_attribute(survey, attributes[i].name, survey->root, attributes[i].source);

    const char *release = read_file(survey, survey->root, "etc/os-release");
    if (!release)
        release = read_file(survey, survey->root, "usr/lib/os-release");
    for (size_t i = 0; i < ARRAY_LENGTH(fields); i++) {
        char value[TEXT_BYTES];
        if (find_field(release, fields[i].source, value))
            add(survey, fields[i].name, "", value, 0);
    }
}

static void survey_boot(struct survey *survey)
{
    char *cursor = read_file(survey, survey->root, "proc/cmdline");
    struct lattice__boot_parameter parameter;
    while (cursor && lattice__boot_parameter_next(&cursor, &parameter)) {
        const char *name = parameter.name, *prefix = "boot.", *value = parameter.value;
        size_t size = (size_t)lattice__boot_parameter_find_image(&parameter, &value);
        if (size > 0) {
            prefix = "os.";
            name = "live_image";
        } else if (!lattice__boot_parameter_looks_secret(&parameter) &&
                   (lattice__boot_parameter_tunes(&parameter) ||
                    is_listed(&survey->boot_parameters, name))) {
            size = strlen(value);
        } else {
            continue;
        }
        OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
        append_anonymously(&text, value, size, survey->request->node);
        survey->arena->failed |= text.failed;
        add(survey, prefix, name, text.data ? text.data : "", survey->count);
    }
}

/* By PCI id, since the driver knows no name for a GPU that it has yet to start. */
static void survey_gpu(struct survey *survey, int device)
{
    char vendor[16], product[16], model[40];
    if (lattice__attribute_read(device, "vendor", vendor, sizeof(vendor)) &&
        lattice__attribute_read(device, "device", product, sizeof(product)) && strlen(vendor) > 2 &&
        strlen(product) > 2) {
        snprintf(model, sizeof(model), "%s:%s", vendor + strlen("0x"), product + strlen("0x"));
        add(survey, "gpu.model", "", model, 0);
    }
    add_attribute(survey, "gpu.vbios", device, "vbios_version");
}

static void survey_nvidia_vbios(struct survey *survey, int gpu)
{
    char version[TEXT_BYTES];
    if (find_field(read_file(survey, gpu, "information"), "Video BIOS:", version) &&
        version[0] != '?')
        add(survey, "gpu.vbios", "", version, 0);
}

/* Under the name of the board, since devices are numbered as they happen to be found. */
static void survey_rdma_device(struct survey *survey, int device)
{
    char board[128], version[TEXT_BYTES];
    if (lattice__attribute_exists(device, "device/physfn") ||
        !lattice__attribute_read(device, "fw_ver", version, sizeof(version)))
        return;
    bool named = lattice__attribute_read(device, "board_id", board, sizeof(board));
    add(survey, "nic.firmware.", named ? board : "other", version, 0);
}

static void survey_slingshot_device(struct survey *survey, int device)
{
    add_attribute(survey, "nic.firmware.cxi", device, "device/uc/qspi_blob_version");
}

static void survey_bmc(struct survey *survey, int device)
{
    add_attribute(survey, "bmc.firmware", device, "firmware_revision");
}

static void survey_devices(struct survey *survey)
{
    static const struct {
        const char *directory, *pattern;
        void (*survey)(struct survey *survey, int device);
    } kinds[] = {
        { "sys/bus/pci/drivers/nvidia", "*:*", survey_gpu },
        { "sys/bus/pci/drivers/amdgpu", "*:*", survey_gpu },
        { "proc/driver/nvidia/gpus", "*", survey_nvidia_vbios },
        { "sys/class/infiniband", "*", survey_rdma_device },
        { "sys/class/cxi", "*", survey_slingshot_device },
        { "sys/bus/platform/devices", "ipmi_bmc.*", survey_bmc },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++) {
        OWNED(closedir) DIR *listing = lattice__attribute_list(survey->root, kinds[i].directory);
        for (const char *name; listing && (name = lattice__attribute_next(listing));) {
            if (fnmatch(kinds[i].pattern, name, 0) != 0)
                continue;
            OWNED(close) int device = lattice__attribute_enter(dirfd(listing), name);
            kinds[i].survey(survey, device);
        }
    }
}

static lattice_status hash(const struct lattice__buffer *bytes, char text[65], lattice_error *error)
{
    if (bytes->failed)
        return lattice__fail_nomem(error);
    /* OpenSSL's would add 2 MB to every agent. */
    uint8_t digest[crypto_hash_sha256_BYTES];
    crypto_hash_sha256(digest, (const uint8_t *)(bytes->data ? bytes->data : ""), bytes->size);
    sodium_bin2hex(text, 2 * sizeof(digest) + 1, digest, sizeof(digest));
    return LATTICE_OK;
}

/* One short printable line stands for itself, and anything else is hashed. */
static lattice_status condense(const struct lattice__buffer *bytes, bool hashed,
                               char value[TEXT_BYTES], lattice_error *error)
{
    const char *text = bytes->data ? bytes->data : "";
    size_t size = bytes->size;
    while (size > 0 && isspace((unsigned char)text[size - 1]))
        size--;
    lattice__text_format(value, TEXT_BYTES, "%.*s", (int)size, text);
    if (!hashed && !bytes->failed && strlen(value) == size && memcmp(value, text, size) == 0)
        return LATTICE_OK;
    return hash(bytes, stpcpy(value, "sha256:"), error);
}

static lattice_status run_command(const struct survey *survey, const struct extra *extra,
                                  struct lattice__program_result *result, lattice_error *error)
{
    const struct lattice__program_run run = {
        .argv = extra->argv,
        .env = (const char *const[]){ "LC_ALL=C", NULL },
        .limit_ms = extra->timeout_ms,
        .cancel_fd = survey->request->cancel_fd,
        .limit_bytes = LARGEST_INPUT_BYTES,
    };
    TRY(lattice__program_run(&run, result, error));
    if (result->exit_code != 0)
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "Run it by hand on this node.",
                             "%s exited with %d: %.*s", extra->argv[0], result->exit_code,
                             (int)strcspn(result->errors.data, "\n"), result->errors.data);
    return LATTICE_OK;
}

static lattice_status survey_extra(struct survey *survey, const struct lattice__value *setting,
                                   lattice_error *error)
{
    struct extra extra;
    char name[TEXT_BYTES], value[TEXT_BYTES];
    TRY(read_extra(setting, &extra, error));
    snprintf(name, sizeof(name), "site.%s", setting->key);
    if (is_listed(&survey->ignored, name))
        return LATTICE_OK;

    OWNED(lattice__program_result_clear) struct lattice__program_result result = { 0 };
    if (extra.file) {
        const char *root = survey->request->root;
        struct lattice__path path = lattice__path_join(root ? root : "", extra.file + 1);
        lattice_error cause;
        lattice_status status =
            lattice__file_read(path.text, LARGEST_INPUT_BYTES, &result.output, &cause);
        if (status != LATTICE_OK)
            return status == LATTICE_ERR_NOT_FOUND ? LATTICE_OK
                                                   : lattice__error_copy(error, &cause);
    } else {
        TRY(run_command(survey, &extra, &result, error));
    }
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    append_anonymously(&text, result.output.data, result.output.size, survey->request->node);
    TRY(condense(&text, extra.hashed, value, error));
    add(survey, name, "", value, 0);
    return LATTICE_OK;
}

static int compare_findings(const void *first, const void *second)
{
    const struct finding *a = first, *b = second;
    int order = strcmp(a->name, b->name);
    if (order == 0)
        order = (a->rank > b->rank) - (a->rank < b->rank);
    return order ? order : strcmp(a->value, b->value);
}

/* Equal values count once, so that a missing device is a matter for health and not for drift. */
static lattice_status merge(struct survey *survey, struct lattice__fingerprint *fingerprint,
                            lattice_error *error)
{
    const struct finding *findings = survey->findings;
    qsort(survey->findings, survey->count, sizeof(*findings), compare_findings);
    OWNED(lattice__buffer_clear) struct lattice__buffer lines = { 0 };
    for (size_t first = 0, end; first < survey->count; first = end) {
        const char *name = findings[first].name;
        OWNED(lattice__buffer_clear) struct lattice__buffer values = { 0 };
        for (end = first; end < survey->count && strcmp(findings[end].name, name) == 0; end++) {
            if (end == first || strcmp(findings[end].value, findings[end - 1].value) != 0)
                lattice__buffer_format(&values, "%s%s", end > first ? " " : "",
                                       findings[end].value);
        }
        char value[TEXT_BYTES];
        TRY(condense(&values, false, value, error));
        if (fingerprint->count == LATTICE__MOST_COMPONENTS)
            return lattice__fail(error, LATTICE_ERR_LIMIT, "List some under \"ignore\".",
                                 "the fingerprint has more than %d components",
                                 LATTICE__MOST_COMPONENTS);
        fingerprint->components[fingerprint->count++] =
            (struct lattice__component){ name, lattice__arena_strdup(survey->arena, value) };
        lattice__buffer_format(&lines, "%s=%s\n", name, value);
    }
    lines.failed |= survey->arena->failed;
    return hash(&lines, fingerprint->hash, error);
}

static lattice_status take(const struct lattice__fingerprint_request *request,
                           struct lattice__fingerprint *fingerprint, lattice_error *error)
{
    OWNED(survey)
    struct survey survey = {
        .request = request,
        .root = lattice__attribute_enter_root(request->root),
        .arena = &fingerprint->arena,
    };
    TRY(read_settings(request->settings, &survey, error));
    survey_system(&survey);
    survey_boot(&survey);
    survey_devices(&survey);
    const struct lattice__value *extras = lattice__value_get(request->settings, "extra");
    for (size_t i = 0; extras && i < extras->count; i++) {
        const struct lattice__value *extra = &extras->items[i];
        TRY(lattice__value_locate(extra, survey_extra(&survey, extra, error), error));
    }

    fingerprint->components =
        lattice__arena_calloc(survey.arena, survey.count, sizeof(*fingerprint->components));
    if (survey.arena->failed)
        return lattice__fail_nomem(error);
    if (survey.count == 0)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                             "Check that /proc and /sys are mounted, and what \"ignore\" lists.",
                             "no component of a fingerprint was found");
    return merge(&survey, fingerprint, error);
}

lattice_status lattice__fingerprint_take(const struct lattice__fingerprint_request *request,
                                         struct lattice__fingerprint *fingerprint,
                                         lattice_error *error)
{
    lattice_status status = take(request, fingerprint, error);
    if (status != LATTICE_OK)
        lattice__fingerprint_clear(fingerprint);
    return status;
}

void lattice__fingerprint_clear(struct lattice__fingerprint *fingerprint)
{
    lattice__arena_clear(&fingerprint->arena);
    *fingerprint = (struct lattice__fingerprint){ 0 };
}
